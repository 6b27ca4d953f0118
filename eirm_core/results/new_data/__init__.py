"""A fit laid over data that it was not made from."""
