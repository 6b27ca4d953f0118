"""A Prefect server for one command: the one that is set up, or else a temporary one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from eirm_pipelines.terminal import activity

# Failures reach the user as our own messages. Logs still go to the server.
QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL"}


def has_server() -> bool:
    for name, value in QUIET.items():  # Prefect reads them when it is imported.
        os.environ.setdefault(name, value)
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


@contextmanager
def prefect_server(work: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with activity("Starting Prefect"):
            if not has_server():
                stack.enter_context(_temporary_server(work.absolute() / "prefect"))
        yield


@contextmanager
def _temporary_server(home: Path) -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.server.api.server import SubprocessASGIServer
    from prefect.settings import temporary_settings

    home.mkdir(parents=True, exist_ok=True)
    # Any local program or web page could call the server, so it gets a password that only we know.
    password = f"eirm:{secrets.token_hex(16)}"
    settings: dict[Any, object] = {
        "home": home,
        "server.database.connection_url": f"sqlite+aiosqlite:///{quote(home.as_posix(), safe='/: ')}/prefect.db",
        "server.api.auth_string": password,
        "api.auth_string": password,
        "server.ephemeral.startup_timeout_seconds": 180,
        "server.register_blocks_on_start": False,
    }
    with (
        temporary_settings(settings),
        SubprocessASGIServer() as server,
        temporary_settings({"api.url": server.api_url}),
    ):
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
