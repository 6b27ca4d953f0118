"""The item bank, and scoring from it."""
