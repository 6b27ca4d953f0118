"""The Prefect and MLflow servers that a command starts for itself."""
