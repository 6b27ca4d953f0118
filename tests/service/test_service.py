import json
import os
import re
import socket

import httpx
import psutil
import pytest
from pyarrow.fs import FileSelector

from command_line import EIRM
from datasets import ROOT
from spark_cluster import connect_server

pytestmark = pytest.mark.slow


def test_every_server_listens_on_loopback_only_and_wants_a_password(service):
    from service import PARTS

    processes = [member for part in PARTS for member in (service.process(part), *service.process(part).children(True))]
    sockets = [
        found for process in processes for found in process.net_connections() if found.status == psutil.CONN_LISTEN
    ]
    assert {found.laddr.ip.removeprefix("::ffff:") for found in sockets} == {"127.0.0.1"}
    environment = service.environment
    for address in (
        f"{environment['PREFECT_API_URL']}/work_pools/eirm",
        f"{environment['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/experiments/get?experiment_id=0",
        f"{environment['AWS_ENDPOINT_URL']}/eirm",
    ):
        assert httpx.get(address, timeout=60).status_code in (401, 403)


def test_a_schedule_fires_and_a_worker_runs_the_cycle_from_s3_on_spark(cycle, service, s3, undisturbed):
    stores = {name: f"s3://eirm/{cycle.programme}/{name}" for name in ("datasets", "checkpoints", "archive")}
    cycle.configured(spark={"master": service.master}, **stores)
    os.utime(cycle.file, (0, 0))
    done = cycle.run(
        EIRM, "schedule", cycle.folder, "--cron", "* * * * *", "--timezone", "Asia/Tokyo", "--pool", "eirm"
    )
    assert done.returncode == 0, done.stderr
    deployment = cycle.prefect(f"deployments/name/{done.stdout.split()[-1]}").json()
    try:
        assert deployment["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
        runs = {"deployments": {"id": {"any_": [deployment["id"]]}}}
        runs["flow_runs"] = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        ended = cycle.wait_until(lambda: cycle.prefect("flow_runs/filter", "POST", **runs).json(), pause=2)
    finally:
        cycle.prefect(f"deployments/{deployment['id']}", "DELETE")
    assert ended[0]["state_type"] == "COMPLETED", service.log("prefect-worker").read_text()[-3000:]
    assert ended[0]["auto_scheduled"]
    assert cycle.estimates() == undisturbed

    (run,), (model,) = cycle.tracked(), cycle.tracked("scale")
    assert (run["status"], run["engine"], model["converged"]) == ("FINISHED", "spark", 1)
    assert cycle.mlflow(f"get-artifact?path=items.csv&run_uuid={model['run_id']}").content == undisturbed["items.csv"]

    archive = run["archive"].removeprefix("s3://")
    stored = {
        file.path.removeprefix(f"{archive}/"): s3.open_input_file(file.path).read()
        for file in s3.get_file_info(FileSelector(archive, recursive=True))
        if file.is_file
    }
    assert sorted(json.loads(stored.pop("_SUCCESS"))) == sorted(stored)
    assert stored["models/scale/scores.csv"] == undisturbed["scores.csv"]

    logs = [*service.private.glob("*.log"), *service.private.glob("spark-*/*/*/stderr"), cycle.work / "spark.log"]
    written = b"".join([*stored.values(), repr((run, model)).encode(), *(log.read_bytes() for log in logs)])
    assert not [name for name, secret in service.passwords.items() if secret.encode() in written]


def test_a_cycle_runs_over_spark_connect(cycle, service, undisturbed, tmp_path_factory, monkeypatch):
    for name, value in service.environment.items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    with connect_server(tmp_path_factory.mktemp("connect")) as address:
        done = cycle.configured(spark={"master": address}, datasets=f"s3://eirm/{cycle.programme}").run()
    assert (done.returncode, done.stderr) == (0, "")
    assert cycle.estimates() == undisturbed
    assert cycle.tracked()[0]["engine"] == "spark"


def test_prefect_yaml_registers_the_flow_with_the_pool(cycle):
    command = [EIRM.with_name("prefect"), "--no-prompt", "deploy", "--all", "--prefect-file", ROOT / "prefect.yaml"]
    done = cycle.run(*command, EIRM_CYCLES=str(cycle.folder))
    assert done.returncode == 0, done.stdout + done.stderr
    deployment = cycle.prefect("deployments/name/eirm-arrivals/nightly").json()
    cycle.prefect(f"deployments/{deployment['id']}", "DELETE")
    assert deployment["entrypoint"] == "eirm_pipelines.arrivals.run_arrivals"
    assert (deployment["work_pool_name"], deployment["parameters"]) == ("eirm", {"path": str(cycle.folder)})
    assert not deployment["pull_steps"]


@pytest.mark.parametrize("server", ["Spark", "Prefect"])
def test_a_server_that_is_down_is_named(cycle, server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        cycle.configured(spark={"master": f"sc://{address}/;token=hush"})
        down = {"PREFECT_API_URL": f"http://{address}/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}
        done = cycle.run(**(down if server == "Prefect" else {}))
    assert done.returncode == 4
    assert re.match(f"Error: {server} does not answer at [a-z]+://{address}", done.stderr)
    assert "hush" not in done.stderr


def test_wrong_credentials_are_a_mistake_and_are_not_shown(cycle):
    done = cycle.configured().run(AWS_SECRET_ACCESS_KEY="hush")
    assert done.returncode == 2
    assert "credentials" in done.stderr and "hush" not in done.stderr
