"""A programme's DIF scans as MLflow holds them: with each cycle's run, and the latest run of a cycle counting."""

import json
import re
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlflow import MlflowClient
from mlflow.entities import Run

if TYPE_CHECKING:
    from eirm_core.assessment.dif.result import Dif

PAGE, FOLDER = "dif-dashboard.html", "dif"
DATASET_TAG, ALERTS_TAG = "dif.dataset", "dif.alerts"


@dataclass(frozen=True)
class Record:
    scan: "Dif"
    dataset: str
    alerts: list[str]


def recorded_runs(client: MlflowClient, experiment: str) -> list[Run]:
    """The oldest first. The tag is set last, so these runs are whole, even those that an alert failed."""
    runs: list[Run] = []
    token = None
    while True:
        page = client.search_runs(
            [experiment], f"tags.`{DATASET_TAG}` != ''", order_by=["start_time"], page_token=token
        )
        runs += page
        if not (token := page.token):
            return runs


def read_records(client: MlflowClient, experiment: str) -> dict[str, Record]:
    """By cycle, in the order in which the cycles were first run."""
    from eirm_core.assessment.dif.result import load_dif

    records = {}
    for cycle, run in {run.data.tags["cycle"]: run for run in recorded_runs(client, experiment)}.items():
        with tempfile.TemporaryDirectory() as folder:
            scan = load_dif(client.download_artifacts(run.info.run_id, FOLDER, folder))
        records[cycle] = Record(scan, run.data.tags[DATASET_TAG], json.loads(run.data.tags.get(ALERTS_TAG, "[]")))
    return records


def in_order(cycles: list[str]) -> list[str]:
    """Names that differ only in their numbers, such as 2025 or 'wave 10', go by those; others stay as they came."""
    cycles = list(dict.fromkeys(cycles))
    if len({re.sub(r"\d+", "0", cycle) for cycle in cycles}) > 1:
        return cycles
    return sorted(cycles, key=lambda cycle: [int(number) for number in re.findall(r"\d+", cycle)])


def dashboard_page(client: MlflowClient, server: str, experiment: str) -> str | None:
    """The page that was built last, which knows every cycle."""
    if not (runs := recorded_runs(client, experiment)):
        return None
    run = runs[-1].info.run_id
    return f"{server}/#/experiments/{experiment}/runs/{run}/artifacts/{PAGE}?workflowType=machine_learning"
