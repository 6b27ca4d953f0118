"""The map from the free parameters to all that the likelihood reads."""
