"""Marginal maximum likelihood: the optimiser, Laplace's method and the standard errors."""
