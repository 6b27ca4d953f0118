"""Persons' scores and plausible values."""
