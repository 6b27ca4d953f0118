"""A fitted model: its tables, its summary and its files."""
