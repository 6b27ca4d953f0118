"""What a fit consists of, and its files."""
