"""From a model to its estimates, by any method."""
