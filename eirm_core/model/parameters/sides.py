"""The sides of the model, as `Fit.parameters` shows them."""

ITEM = "item"
PERSON = "person"
PERSON_BY_ITEM = "person-by-item"
SLOPE = "slope"
GUESSING = "guessing"
VARIANCE = "variance"
MIXING = "class"
EFFECT = "effect"  # of a random item or the like: integrated out, and shown apart
