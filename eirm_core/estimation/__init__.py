"""Marginal maximum likelihood: passes over the partitions, the optimiser and standard errors."""
