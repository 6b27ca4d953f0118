"""The sums of products of scores that Louis' identity needs."""
