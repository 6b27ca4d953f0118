"""Tests, intervals, comparisons of fits, and the summary."""
