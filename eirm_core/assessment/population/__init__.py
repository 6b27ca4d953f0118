"""The conditioning model from which published plausible values are drawn."""
