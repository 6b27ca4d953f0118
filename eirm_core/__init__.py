"""Explanatory item response models for large-scale tests."""

import lazy_loader

# The names are those of __init__.pyi. Each is imported on first use, so that commands which fit nothing start at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
