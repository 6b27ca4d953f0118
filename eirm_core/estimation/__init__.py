"""Marginal maximum likelihood: integration rules, passes over the partitions and the optimiser."""
