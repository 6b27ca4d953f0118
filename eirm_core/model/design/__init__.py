"""A request laid over a dataset, as named columns on items and on persons."""
