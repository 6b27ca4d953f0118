"""A cycle's configuration."""
