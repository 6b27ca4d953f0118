"""Conditional and joint maximum likelihood."""
