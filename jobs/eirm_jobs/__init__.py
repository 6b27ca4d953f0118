"""The steps of a cycle as plain functions from files to files, and the Spark engine."""
