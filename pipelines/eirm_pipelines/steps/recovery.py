"""One run of a cycle at a time, which first clears up after a run that was killed."""

import fcntl
import hashlib
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from eirm_core.data.files import storage
from eirm_jobs.running.drafts import folder_name
from eirm_pipelines.errors import AlertRaised, GatesFailed, NotConverged
from eirm_pipelines.faults import explained
from eirm_pipelines.records.store import Store
from eirm_pipelines.records.tracking import Run, cycle_run
from eirm_pipelines.settings.config import Cycle


@dataclass(frozen=True)
class State:
    """A cycle's lock, its draft, the MLflow run that is still open, and what it was last finished from."""

    folder: Path

    @classmethod
    def of(cls, cycle: Cycle) -> "State":
        return cls(Path(cycle.work, "state", folder_name(cycle.programme), folder_name(cycle.cycle)))

    def is_done(self, origin: str) -> bool:
        return (self.folder / f"done-{origin}").exists()

    @property
    def was_done(self) -> bool:
        return any(self.folder.glob("done-*"))

    def mark_done(self, origin: str) -> None:
        for earlier in self.folder.glob("done-*"):
            earlier.unlink()
        (self.folder / f"done-{origin}").touch()

    @contextmanager
    def locked(self, title: str) -> Iterator[None]:
        """The system frees the lock when its holder dies, so none is ever stale."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another run of {title} to end.", file=sys.stderr, flush=True)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


@contextmanager
def guarded_run(cycle: Cycle, configuration: Path) -> Iterator[Run]:
    """A cycle is done once its results are recorded, even those that a gate or an alert has failed."""
    state = State.of(cycle)
    with explained(), state.locked(cycle.title):
        for draft in state.folder.glob(".eirm-draft-*"):
            shutil.rmtree(draft)
        source = origin(cycle, configuration)
        try:
            with cycle_run(Store(Path(cycle.work)), cycle.programme, cycle.cycle) as run:
                run.log_tags(flow_run=str(flow_run.id))
                for marker in state.folder.glob("open-*"):
                    _close_abandoned(run.client, marker.name.removeprefix("open-"))
                    marker.unlink()
                (marker := state.folder / f"open-{run.id}").touch()
                yield run
        except (NotConverged, GatesFailed, AlertRaised):
            state.mark_done(source)
            raise
        marker.unlink()
        state.mark_done(source)


def origin(cycle: Cycle, configuration: Path) -> str:
    """Changes with the settings and the inputs. Sizes and dates stand for the inputs, which are too large to read."""
    stamps = [stamp(place) for place in inputs(cycle)]
    return hashlib.sha256(configuration.read_bytes() + repr(stamps).encode()).hexdigest()[:20]


def inputs(cycle: Cycle) -> list[str]:
    places: list[str] = []

    def note(place: str) -> str:
        places.append(place)
        return place

    cycle.with_inputs(note)
    return places


def stamp(place: str) -> tuple[int | None, int | None] | None:
    """The size, and the time of the last change in nanoseconds; None if nothing is there."""
    if path := storage.local_path(place):
        return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
    from pyarrow.fs import FileType

    system, name = storage.filesystem(place)
    found = system.get_file_info(name)
    return None if found.type == FileType.NotFound else (found.size, found.mtime_ns)


def _close_abandoned(client: MlflowClient, run_id: str) -> None:
    """A run that was killed outright, or that lost MLflow, could not record its own end."""
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return
        raise
    if run.info.status != "RUNNING" or run.info.lifecycle_stage == "deleted":
        return
    ending = "KILLED"
    with suppress(ObjectNotFound), get_client(sync_client=True) as prefect:
        state = prefect.read_flow_run(flow := UUID(run.data.tags["flow_run"])).state
        if state and state.is_failed():
            ending = "FAILED"
        elif state and not state.is_final():
            prefect.set_flow_run_state(flow, Crashed(message="Its process ended without a word."), force=True)
    open_parts = f"tags.`mlflow.parentRunId` = '{run_id}' and attributes.status = 'RUNNING'"
    for unfinished in (*client.search_runs([run.info.experiment_id], open_parts), run):
        client.set_terminated(unfinished.info.run_id, ending)
