"""The steps of a cycle that are watched and recorded."""
