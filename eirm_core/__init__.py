"""Explanatory item response models for large-scale tests."""
