"""Cycle configuration, Prefect flows, MLflow tracking and the `eirm` command."""
