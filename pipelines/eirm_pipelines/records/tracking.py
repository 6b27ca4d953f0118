"""The record of a cycle in MLflow: an experiment for each programme, a run for each cycle, a nested run per model."""

import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from eirm_core.errors import InputError
from eirm_jobs.running.drafts import draft_for
from eirm_pipelines.records.store import Store

if TYPE_CHECKING:
    from eirm_core.results.fit import Fit
    from eirm_pipelines.settings.config import Kind

# MLflow draws a chart for each metric. Longer tables are complete in the artifacts.
MOST_VARIANCES = 100


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    experiment: str
    id: str

    def nested(self, name: str, failed: bool = False, **tags: str) -> AbstractContextManager["Run"]:
        tags = {"mlflow.parentRunId": self.id, "eirm.version": version("eirm"), **tags}
        return _run(self.client, self.experiment, name, tags, "FAILED" if failed else "FINISHED")

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, params=[Param(name, text) for name, text in _flatten(settings)])

    def log_tags(self, **tags: str) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, value) for name, value in tags.items()])

    def log_metrics(self, metrics: Iterable[tuple[str, float | None, int]]) -> None:
        """Each is a name, a value and a step. Values that do not exist are left out."""
        now = int(time.time() * 1000)
        known = [Metric(name, v, now, step) for name, v, step in metrics if v is not None and math.isfinite(v)]
        self.client.log_batch(self.id, metrics=known)

    def log_files(self, *files: Path) -> None:
        for file in files:
            self.client.log_artifact(self.id, str(file))

    def log_fit(self, fit: "Fit") -> None:
        self.log_settings(asdict(fit.specification))
        self.log_metrics(_fit_metrics(fit))
        # Saved afresh, so that the students' scores in the results folder cannot come along.
        with tempfile.TemporaryDirectory() as folder:
            fit.save(Path(folder, "fit"))
            self.client.log_artifacts(self.id, str(Path(folder, "fit")))


def cycle_run(store: Store, programme: str, cycle: str) -> AbstractContextManager[Run]:
    client = open_client(store)
    tags = {"programme": programme, "cycle": cycle, "eirm.version": version("eirm")}
    return _run(client, _experiment(client, store, programme), cycle, tags)


def open_client(store: Store) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute, and not four
    if store.is_own and not store.database.exists():
        _create_database(store)
    return MlflowClient(store.uri, store.uri)


def _create_database(store: Store) -> None:
    """Made aside, because MLflow can never open a database whose creation was interrupted."""
    with draft_for(store.work) as folder:
        draft = Store(folder)
        MlflowClient(draft.uri, draft.uri)
        store.work.mkdir(parents=True, exist_ok=True)
        if not store.database.exists():  # Another command may have been quicker.
            draft.database.rename(store.database)


def kind_of(fit: "Fit") -> "Kind":
    """DIF if items differ between persons, by a fixed term or a random one such as (1 | item:country)."""
    groupings = [level.split(":") for level in fit.effects["level"].unique()]
    if "person-by-item" in fit.parameters["side"] or any("item" in names and len(names) > 1 for names in groupings):
        return "DIF"
    return "multilevel" if fit.intraclass_correlations.height else "calibration"


def metric_names(prefix: str, terms: Iterable[str]) -> list[str]:
    """MLflow allows few signs in a name. Terms that differ only in the others are told apart by a number."""
    names: list[str] = []
    for term in terms:
        name = prefix + "/" + (re.sub(r"[^\w-]+", "_", term).strip("_")[:200] or "_")
        names.append(f"{name}.{len(names) + 1}" if name in names else name)
    return names


@contextmanager
def _run(
    client: MlflowClient, experiment: str, name: str, tags: dict[str, str], ending: str = "FINISHED"
) -> Iterator[Run]:
    run = Run(client, experiment, client.create_run(experiment, run_name=name, tags=tags).info.run_id)
    try:
        yield run
    except BaseException as error:
        # Only the kind of error is recorded, because its message may quote a student's row.
        with suppress(Exception):  # If MLflow is gone, the next run of the cycle closes this one.
            run.log_tags(error=type(error).__name__)
            client.set_terminated(run.id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    client.set_terminated(run.id, ending)


def _experiment(client: MlflowClient, store: Store, programme: str) -> str:
    experiment = client.get_experiment_by_name(programme)
    if experiment is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(programme, store.artifacts, kind)
    if experiment.lifecycle_stage == "deleted":
        raise InputError(
            f"The MLflow experiment '{programme}' was deleted. Restore it with "
            f"'mlflow experiments restore -x {experiment.experiment_id}', or rename the programme."
        )
    return experiment.experiment_id


def _fit_metrics(fit: "Fit") -> Iterator[tuple[str, float | None, int]]:
    for name in ("deviance", "aic", "bic", "n_persons", "n_parameters", "passes", "converged"):
        value = getattr(fit, name)
        yield name, None if value is None else float(value), 0
    for number, deviance, gap in fit.trace.select("pass", "deviance", "gap").iter_rows():
        yield "trace/deviance", deviance, number
        yield "trace/gap", gap, number
    for prefix, table in (("variance", fit.variances.head(MOST_VARIANCES)), ("icc", fit.intraclass_correlations)):
        for name, estimate in zip(metric_names(prefix, table.to_series()), table["estimate"], strict=True):
            yield name, estimate, 0


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value not in (None, (), []):
            yield prefix + name, ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
