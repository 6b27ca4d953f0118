"""How well a fit describes each item, each pair of items and each person."""
