"""Failures of the surroundings. Unlike a mistake in the input, these may pass, and are worth another try."""


class Unavailable(RuntimeError):
    """A server, a cluster or a disk has failed. The command line exits with status 4."""
