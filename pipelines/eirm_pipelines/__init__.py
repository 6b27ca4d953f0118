"""Cycle configuration, Prefect flows, MLflow tracking and the `eirm` command."""

import os

# Prefect and MLflow read these when they are imported, and servers that we start inherit them.
os.environ.update(
    DO_NOT_TRACK="1",
    MLFLOW_DISABLE_AGENT_HINT="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
)
