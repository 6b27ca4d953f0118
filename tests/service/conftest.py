import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from census_data import MODEL, write_census
from command_line import EIRM

N_STUDENTS = 12_000
PATIENCE = 600


@pytest.fixture(scope="package")
def service():
    """EIRM_TEST_SERVICE may name the folder of one that is running already."""
    from service import Service

    if running := os.environ.get("EIRM_TEST_SERVICE"):
        yield Service.at(Path(running))
        return
    if os.environ.get("CI") != "true" and not (shutil.which("weed") and shutil.which("java")):
        pytest.skip("The service needs Java, PostgreSQL and SeaweedFS")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)  # PostgreSQL may run as another user.
        started = Service.at(Path(folder))
        started.start()
        try:
            yield started
        finally:
            started.stop()


@pytest.fixture(scope="package")
def s3(service, tmp_path_factory):
    """It holds the input."""
    folder, system = tmp_path_factory.mktemp("input"), service.file_system()
    write_census(folder, N_STUDENTS)
    for file in folder.iterdir():
        with system.open_output_stream(f"eirm/input/{file.name}") as stream:
            stream.write(file.read_bytes())
    return system


@pytest.fixture(scope="package")
def undisturbed(service, s3, tmp_path_factory):
    """The results of a run on threads."""
    cycle = Cycle(service, tmp_path_factory.mktemp("undisturbed")).configured()
    done = cycle.run()
    assert done.returncode == 0, done.stderr
    return cycle.estimates()


@pytest.fixture
def cycle(service, s3, tmp_path):
    made = Cycle(service, tmp_path)
    yield made
    for process in made.started:
        process.kill()
        process.wait()


@dataclass
class Cycle:
    """A cycle of a programme of its own, as an operator handles it."""

    service: object
    folder: Path

    def __post_init__(self):
        self.programme, self.started = uuid.uuid4().hex, []
        self.file, self.work = self.folder / "cycle.yaml", self.folder / "work"
        self.results = self.work / "results" / self.programme / "2026"

    def configured(self, **settings):
        inputs = {"responses": "s3://eirm/input/responses.parquet", "items": "s3://eirm/input/items.csv"}
        cycle = {"programme": self.programme, "cycle": 2026, "models": [MODEL], "work": "work", **inputs}
        cycle["layout"] = {"cluster": "school"}
        self.file.write_text(json.dumps(cycle | settings))
        return self

    def start(self, *command, **variables):
        environment = os.environ | self.service.environment | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"} | variables
        log = self.folder / f"{len(self.started)}"
        with log.with_suffix(".out").open("w") as out, log.with_suffix(".err").open("w") as err:
            process = subprocess.Popen(command or [EIRM, "run", self.file], env=environment, stdout=out, stderr=err)
        self.started.append(process)
        return process

    def finish(self, process):
        process.wait(PATIENCE)
        log = self.folder / f"{self.started.index(process)}"
        out, err = (log.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
        assert not [name for name, secret in self.service.passwords.items() if secret in out + err]
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *command, **variables):
        return self.finish(self.start(*command, **variables))

    def wait_until(self, condition, process=None, pause=0.01):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert process is None or process.poll() is None, self.finish(process).stderr
            assert time.monotonic() < deadline
            time.sleep(pause)
        return found

    def wait_for_pass(self, number, process):
        self.wait_until(lambda: list(self.work.glob(f"steps/*-passes/{number:05}.npz")), process)

    def estimates(self, run=1):
        folder = self.results / f"run-{run}" / "models" / "scale"
        return {name: (folder / name).read_bytes() for name in ("parameters.csv", "items.csv", "scores.csv")}

    def mlflow(self, path, **request):
        import httpx

        address = f"{self.service.environment['MLFLOW_TRACKING_URI']}/{path}"
        login = {"auth": ("admin", self.service.passwords["mlflow"]), "timeout": PATIENCE}
        return httpx.post(address, json=request, **login) if request else httpx.get(address, **login)

    def tracked(self, name="2026"):
        """MLflow's runs of this name, the oldest first."""
        found = self.mlflow(f"api/2.0/mlflow/experiments/get-by-name?experiment_name={self.programme}").json()
        if "experiment" not in found:
            return []
        request = {"experiment_ids": [found["experiment"]["experiment_id"]], "order_by": ["start_time"]}
        runs = self.mlflow("api/2.0/mlflow/runs/search", **request).json().get("runs", [])
        return [
            run["info"] | {entry["key"]: entry["value"] for entries in run["data"].values() for entry in entries}
            for run in runs
            if run["info"]["run_name"] == name
        ]

    def prefect(self, path, method="GET", **body):
        import httpx

        address = f"{self.service.environment['PREFECT_API_URL']}/{path}"
        login = {"auth": ("eirm", self.service.passwords["prefect"]), "timeout": PATIENCE}
        return httpx.request(method, address, json=body or None, **login).raise_for_status()

    def endings(self):
        """How each run ended, according to MLflow and to Prefect."""
        return [(r["status"], self.prefect(f"flow_runs/{r['flow_run']}").json()["state_type"]) for r in self.tracked()]
