"""Expected and simulated responses."""
