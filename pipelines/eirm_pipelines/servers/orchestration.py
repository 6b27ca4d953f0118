"""A Prefect server for one command: the one that is set up, or else a temporary one."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

from eirm_jobs.running.faults import Unavailable
from eirm_pipelines.servers.loopback import HOST
from eirm_pipelines.terminal import activity

# Failures reach the user as our own messages. Logs still go to the server.
QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL"}
SECONDS_TO_START, SECONDS_TO_STOP = 180, 10


def has_server() -> bool:
    for name, value in QUIET.items():  # Prefect reads them when it is imported.
        os.environ.setdefault(name, value)
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


@contextmanager
def prefect_server(work: Path, meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """A temporary server takes seconds to start, which `meanwhile` can use."""
    with ExitStack() as stack:
        with activity("Starting Prefect"):
            if not has_server():
                stack.enter_context(_temporary_server(work.absolute() / "prefect", meanwhile))
        yield


@contextmanager
def _temporary_server(home: Path, meanwhile: Callable[[], object]) -> Iterator[None]:
    from prefect.settings import temporary_settings

    home.mkdir(parents=True, exist_ok=True)
    _bypass_proxy()
    # Any local program or web page could call the server, so it gets a password that only we know.
    password, log = f"eirm:{secrets.token_hex(16)}", home / "server.log"
    settings: dict[Any, object] = {
        "home": home,
        "server.database.connection_url": f"sqlite+aiosqlite:///{quote(home.as_posix(), safe='/: ')}/prefect.db",
        "server.api.auth_string": password,
        "api.auth_string": password,
        "server.register_blocks_on_start": False,
    }
    with (
        temporary_settings(settings) as current,
        _process(current.to_environment_variables(exclude_unset=True), log) as url,
        temporary_settings({"api.url": url}),
    ):
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        meanwhile()
        _await(url, log)
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()


def _bypass_proxy() -> None:
    """An office's proxy cannot reach this machine's loopback, and should not see the logs."""
    if (proxies := getproxies()) and not proxy_bypass(HOST):
        os.environ["no_proxy"] = ",".join(filter(None, (proxies.get("no"), HOST)))


@contextmanager
def _process(settings: dict[str, str], log: Path) -> Iterator[str]:
    """Prefect's own launcher would import the whole server here too, and then wait idle while it starts."""
    with socket.create_server((HOST, 0)) as listener, log.open("w") as output:
        url = f"http://{HOST}:{listener.getsockname()[1]}/api"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "eirm_pipelines.temporary_prefect", str(listener.fileno())],
            env=os.environ | settings,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,  # It must outlast a Ctrl+C, to record it.
        )
    try:
        yield url
    finally:
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=SECONDS_TO_STOP)
        server.kill()


def _await(url: str, log: Path) -> None:
    """The socket is open already, so the request waits there until the server answers or dies."""
    import httpx

    try:
        httpx.get(f"{url}/health", timeout=SECONDS_TO_START).raise_for_status()
    except httpx.HTTPError:
        raise Unavailable(f"Prefect's temporary server did not start. The reason is in {log}.") from None
