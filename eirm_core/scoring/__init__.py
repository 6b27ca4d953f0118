"""Scores and plausible values, given the item parameters."""
