"""How an item's scores depend on ability: the response families, and their curves."""
