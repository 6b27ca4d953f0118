"""The engine that runs per-person work on Spark executors."""
