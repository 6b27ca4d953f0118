"""From plausible values to published figures with their errors."""
