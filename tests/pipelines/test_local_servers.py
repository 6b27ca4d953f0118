"""What `eirm run` starts when nothing is set up."""

import os
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import httpx
import pytest

from eirm_jobs.running.faults import Unavailable
from eirm_pipelines.records.store import Store
from eirm_pipelines.records.tracking import open_client
from eirm_pipelines.servers.loopback import HOST, free_port
from eirm_pipelines.servers.orchestration import prefect_server

HOLD_A_SERVER = """
import pathlib, time
from eirm_pipelines.servers.orchestration import prefect_server
with prefect_server(pathlib.Path()):
    from prefect import get_client
    with get_client(sync_client=True) as client:
        client.hello().raise_for_status()
        print(client.api_url, flush=True)
    time.sleep(300)
"""


@pytest.fixture(autouse=True)
def nothing_set_up(monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def test_an_interrupted_first_run_leaves_no_half_made_database(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mlflow.store.db.utils._upgrade_db", interrupt)
    with pytest.raises(KeyboardInterrupt):
        open_client(Store(tmp_path / "work"))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_server_needs_its_password_ignores_a_proxy_and_ends_with_a_killed_command(tmp_path):
    environment = os.environ | {"http_proxy": f"http://{HOST}:{free_port()}"}
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD_A_SERVER], **options) as command:
        try:
            url = command.stdout.readline().strip()
            assert httpx.get(f"{url}hello", trust_env=False).status_code == 401
        finally:
            command.kill()
    deadline = time.monotonic() + 30
    while is_listening(urlsplit(url).port):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_a_server_that_cannot_start_names_its_log(tmp_path):
    (tmp_path / "prefect").mkdir()
    (tmp_path / "prefect" / "prefect.db").write_text("not a database" * 100)
    with pytest.raises(Unavailable, match=r"server\.log"), prefect_server(tmp_path):
        pass
    assert "not a database" in (tmp_path / "prefect" / "server.log").read_text()
