"""Rules that integrate over one person's abilities."""
