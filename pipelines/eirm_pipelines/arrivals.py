"""The flow that a schedule starts: it runs the cycles whose files have arrived, and skips those that are done."""

import hashlib
import re
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim
from prefect import flow, get_client
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from eirm_core.data.files import storage
from eirm_core.errors import InputError
from eirm_jobs.running.drafts import folder_name
from eirm_jobs.running.faults import Unavailable
from eirm_pipelines.faults import explained
from eirm_pipelines.flow import run_cycle
from eirm_pipelines.settings.config import Cycle, is_configuration, read_cycle, require_inputs
from eirm_pipelines.steps.recovery import State, inputs, origin, stamp
from eirm_pipelines.steps.tasks import step

RETRY_SECONDS = [30.0, 120.0, 480.0]
SETTLING_SECONDS = 60  # a file that changed more recently may be only half copied


class CyclesFailed(RuntimeError):
    """Each has been reported, and the other programmes' cycles have run."""


@flow(name="eirm-arrivals", log_prints=True)
def run_arrivals(path: str) -> None:
    """`path` is a cycle's configuration, or a folder of them."""
    failed: list[str] = []
    held: set[str] = set()  # programmes whose later cycles would link to the wrong bank
    for configuration in configurations(Path(path)):
        cycle = None
        try:
            cycle = read_cycle(configuration)
            if cycle.programme in held:
                print(f"{configuration.name} waits for an earlier cycle of {cycle.programme}.")
            elif not run_if_due(cycle, configuration):
                held.add(cycle.programme)
        except Exception as error:
            print(f"{configuration.name} failed: {error}")
            failed.append(configuration.name)
            held |= {cycle.programme} if cycle else set()
    if failed:
        raise CyclesFailed(f"These cycles failed: {', '.join(failed)}.")


def configurations(path: Path) -> list[Path]:
    """By name, with numbers in their own order, so that wave-9 comes before wave-10."""
    if not path.is_dir():
        return [path]
    files = (file for file in path.glob("[!.]*") if is_configuration(file))
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.stem))


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), Unavailable)


@step(
    task_run_name="{configuration.name}",
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_may_pass,
)
def run_if_due(cycle: Cycle, configuration: Path) -> bool:
    """Whether the cycle is done. One that was done stays so when its inputs are archived."""
    state = State.of(cycle)
    with explained():
        if state.is_done(origin(cycle, configuration)):
            return True
        if awaited := [place for place in (str(configuration), *inputs(cycle)) if not _has_arrived(place)]:
            print(f"{configuration.name} waits for {storage.display(awaited[0])}.")
            return state.was_done and not all(map(stamp, awaited))
    require_inputs(cycle, configuration)
    run_cycle(str(configuration))
    return True


def _has_arrived(place: str) -> bool:
    """An object store shows a file only when it is whole."""
    if (path := storage.local_path(place)) is None:
        return stamp(place) is not None
    return path.exists() and abs(time.time() - path.stat().st_mtime) > SETTLING_SECONDS


def deploy(path: Path, cron: str, timezone: str, pool: str) -> str:
    """Returns the deployment's name. The pool's workers import the flow from their own eirm."""
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(f"Prefect has no work pool '{pool}'. Start a worker with that --pool first.") from None
    name = folder_name(path.stem) + "-" + hashlib.sha256(bytes(path)).hexdigest()[:6]
    RunnerDeployment.from_flow(
        run_arrivals,
        name,
        schedule=Cron(cron, timezone=timezone),
        parameters={"path": str(path)},
        work_pool_name=pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
    ).apply()
    return f"{run_arrivals.name}/{name}"


def keep_schedule(path: Path, cron: str, timezone: str) -> None:
    """Runs until it is interrupted. Times that go by during a run are dropped."""
    while True:
        due = next(CronSim(cron, datetime.now(ZoneInfo(timezone))))
        print(f"Next look: {due:%Y-%m-%d %H:%M %Z}", flush=True)
        while (left := due.timestamp() - time.time()) > 0:
            time.sleep(min(left, 60))  # The machine may be suspended meanwhile.
        try:
            with explained():
                run_arrivals.with_options(log_prints=False)(str(path))
        except (CyclesFailed, Unavailable) as error:
            print(f"Error: {error}", file=sys.stderr)
