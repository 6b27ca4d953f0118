"""A simulated programme whose truth is known."""
