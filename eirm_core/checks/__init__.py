"""What is wrong with the input, classical statistics, and first drafts of an item table."""
