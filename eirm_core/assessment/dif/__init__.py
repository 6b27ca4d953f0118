"""Differential item functioning: items that work differently for equally able groups."""
