"""Integrals over the effects of schools and classes, and sums over latent classes."""
