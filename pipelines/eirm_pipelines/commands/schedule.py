"""`eirm schedule`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eirm_core.errors import InputError


def schedule(
    path: Annotated[Path, Argument(help="A cycle's configuration, or a folder in which they arrive.", exists=True)],
    cron: Annotated[str, Option(help="When to look: minute, hour, day, month and weekday.")] = "0 2 * * *",
    timezone: Annotated[str, Option(help="Such as Europe/Amsterdam.")] = "UTC",
    pool: Annotated[str | None, Option(help="Leave the schedule with this Prefect work pool, and exit.")] = None,
) -> None:
    """Run cycles on a schedule. Those whose files have arrived are run, and those that are done are skipped."""
    from eirm_pipelines.servers.orchestration import has_server, prefect_server
    from eirm_pipelines.settings.config import read_cycle

    _require_times(cron, timezone)
    path = path.absolute()
    work = path / "eirm-work" if path.is_dir() else Path(read_cycle(path).work)
    if pool and not has_server():
        raise InputError("A work pool needs a Prefect server. Set PREFECT_API_URL, or leave out --pool.")
    with prefect_server(work):
        from eirm_pipelines.arrivals import deploy, keep_schedule

        if pool:
            print(f"Scheduled: {deploy(path, cron, timezone, pool)}")
        else:
            keep_schedule(path, cron, timezone)


def _require_times(cron: str, timezone: str) -> None:
    from datetime import datetime
    from zoneinfo import available_timezones

    from cronsim import CronSim, CronSimError

    if timezone not in available_timezones():
        raise InputError(f"There is no time zone '{timezone}'. Give a name such as Europe/Amsterdam.")
    try:
        if len(cron.split()) != 5:
            raise CronSimError("It needs five fields")
        next(CronSim(cron, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise InputError(f"'{cron}' is no cron schedule. {error}. For 02:00 every day, write '0 2 * * *'.") from None
