"""Paths, text and columns: what any input is, before it means responses."""
