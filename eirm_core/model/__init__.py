"""A model as data: cells, response families, a population and the map from parameters to them."""
