"""How well a fitted model describes each item and each person."""
