"""Running cycles against local servers, and finding what they left."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from eirm_pipelines.records.store import Store
from eirm_pipelines.records.tracking import open_client
from eirm_pipelines.servers.orchestration import prefect_server


@contextmanager
def local_servers(home):
    """One Prefect server and one MLflow store, whatever the environment names."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "SPARK_REMOTE"):
            patch.delenv(name, raising=False)
        with prefect_server(home):
            yield home


def results(done):
    return Path(re.search("^Report: (.*)$", done.stdout, re.MULTILINE)[1]).parent


def tracked(home, programme):
    """The client, and the latest run of each name."""
    client = open_client(Store(home / "eirm-work"))
    runs = client.search_runs([client.get_experiment_by_name(programme).experiment_id], order_by=["start_time"])
    return client, {run.info.run_name: run for run in runs}
