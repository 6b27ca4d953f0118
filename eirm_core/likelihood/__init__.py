"""From parameters to the marginal likelihood, its gradient and its information. Nothing here iterates on them."""
