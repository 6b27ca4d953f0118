"""Starts and stops the whole service on this machine, without containers and bound to 127.0.0.1.

python infra/service.py start FOLDER [PART ...]
python infra/service.py stop FOLDER [PART ...]

FOLDER keeps the data, the logs and the passwords. `. FOLDER/environment` points a shell at the service.
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import eirm_pipelines  # noqa: F401 (it turns telemetry off in the environment that the servers inherit)
from eirm_pipelines.servers.loopback import HOST

BUCKET = POOL = USER = "eirm"
SPARK = ("spark-master", "spark-worker-1", "spark-worker-2")
# Each stage needs those before it.
STAGES = (("postgres", "s3"), ("prefect", "mlflow", *SPARK), ("prefect-worker",))
PARTS = tuple(part for stage in STAGES for part in stage)
WEED = ("master", "volume", "filer", "s3")
PORTS = (
    *("postgres", "prefect", "mlflow", *WEED, *SPARK),
    *(f"{name}-grpc" for name in WEED),
    *(f"{name}-ui" for name in SPARK),
)
PASSWORDS = ("postgres", "prefect", "mlflow", "mlflow-forms", "s3", "spark")
PATIENCE = 300  # seconds for a part to start
BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Service:
    folder: Path
    ports: dict[str, int]
    passwords: dict[str, str]

    @classmethod
    def at(cls, folder: Path) -> "Service":
        """Ports and passwords are drawn at the first start, and kept."""
        folder = folder.absolute()
        record = folder / "private" / "service.json"
        if not record.exists():
            folder.mkdir(parents=True, exist_ok=True)
            record.parent.mkdir(mode=0o700, exist_ok=True)
            passwords = {name: secrets.token_hex(20) for name in PASSWORDS}
            record.write_text(json.dumps({"ports": _free_ports(), "passwords": passwords}))
        return cls(folder, **json.loads(record.read_text()))

    @property
    def private(self) -> Path:
        return self.folder / "private"

    @property
    def master(self) -> str:
        return f"spark://{HOST}:{self.ports['spark-master']}"

    @property
    def environment(self) -> dict[str, str]:
        """All that a client needs."""
        return {
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": self.passwords["s3"],
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.ports['s3']}",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_TRACKING_URI": f"http://{HOST}:{self.ports['mlflow']}",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": self.passwords["mlflow"],
            "PREFECT_API_URL": f"http://{HOST}:{self.ports['prefect']}/api",
            "PREFECT_API_AUTH_STRING": f"{USER}:{self.passwords['prefect']}",
            "PREFECT_HOME": str(self.private / "prefect"),
            "DO_NOT_TRACK": "1",
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_CONF_DIR": str(self.private),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_MASTER": self.master,
        }

    def start(self, parts: Sequence[str] = PARTS) -> None:
        self._write_settings()
        started: list[str] = []
        try:
            for stage in STAGES:
                wanted = [part for part in stage if part in parts and not self.process(part)]
                started += wanted
                launched = {part: self._launch(part) for part in wanted}
                for part, process in launched.items():
                    self._await(part, process)
        except BaseException:
            self.stop(started)
            raise

    def stop(self, parts: Sequence[str] = PARTS) -> None:
        for stage in reversed(STAGES):
            running = [process for part in stage if part in parts and (process := self.process(part))]
            families = [member for process in running for member in (process, *process.children(recursive=True))]
            for process in running:
                process.terminate()
            deadline = time.monotonic() + 30
            while any(map(_is_alive, running)) and time.monotonic() < deadline:
                time.sleep(0.1)
            for member in families:
                with suppress(psutil.NoSuchProcess):
                    member.kill()

    def process(self, part: str) -> psutil.Process | None:
        """The time of its start tells our process from a later one that has the same id."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid, born = json.loads((self.private / f"{part}.pid").read_text())
            if abs((process := psutil.Process(pid)).create_time() - born) < 2 and _is_alive(process):
                return process
        return None

    def executors(self) -> list[psutil.Process]:
        children = (child for part in SPARK[1:] if (worker := self.process(part)) for child in worker.children())
        return [child for child in children if _is_alive(child) and child.name() == "java"]

    def log(self, part: str) -> Path:
        return self.private / f"{part}.log"

    def _write_settings(self) -> None:
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.environment.items())
        (self.folder / "environment").touch(0o600)
        (self.folder / "environment").write_text(exports)
        (self.private / "spark-defaults.conf").write_text(
            f"spark.authenticate true\nspark.authenticate.secret {self.passwords['spark']}\n"
            f"spark.driver.host {HOST}\nspark.driver.bindAddress {HOST}\n"
            "spark.master.rest.enabled false\nspark.ui.enabled false\nspark.ui.killEnabled false\n"
        )
        (self.private / "mlflow.ini").write_text(
            f"[mlflow]\ndefault_permission = NO_PERMISSIONS\ndatabase_uri = {self._database('psycopg2', 'accounts')}\n"
            "admin_username = admin\nauth_cache_ttl_seconds = 60\n"
        )

    def _launch(self, part: str) -> subprocess.Popen:
        recipes: dict[str, Callable[[], tuple[list[Any], dict[str, str]]]] = {
            "postgres": self._postgres,
            "s3": self._s3,
            "prefect": self._prefect,
            "prefect-worker": self._prefect_worker,
            "mlflow": self._mlflow,
        }
        command, own = self._spark(part) if part in SPARK else recipes[part]()
        with self.log(part).open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | self.environment | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **(self._as_database_user() if part == "postgres" else {"cwd": self.private}),
            )
        (self.private / f"{part}.pid").write_text(json.dumps([process.pid, psutil.Process(process.pid).create_time()]))
        return process

    def _await(self, part: str, process: subprocess.Popen) -> None:
        prepare = {"postgres": self._make_databases, "s3": self._make_bucket, "prefect-worker": self._find_pool}
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                if part in self.ports:
                    socket.create_connection((HOST, self.ports[part])).close()
                return prepare.get(part, lambda: None)()
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{part} did not start ({error}). See {self.log(part)}.") from None
                time.sleep(0.3)

    def _postgres(self) -> tuple[list[Any], dict[str, str]]:
        data, user = self.folder / "postgres", self._as_database_user()
        if not (data / "PG_VERSION").exists():
            data.mkdir(mode=0o700, exist_ok=True)
            password = self.folder / "initial-password"
            password.touch(0o600)
            password.write_text(self.passwords["postgres"])
            for path in (data, password) if "user" in user else ():
                shutil.chown(path, user["user"])
            options = ["-D", data, "-U", USER, "--auth=scram-sha-256", f"--pwfile={password}", "-E", "UTF8"]
            try:
                subprocess.run([_program("initdb"), *options], check=True, stdout=subprocess.DEVNULL, **user)
            finally:
                password.unlink()
        return [_program("postgres"), "-D", data, "-h", HOST, "-p", self.ports["postgres"], "-k", ""], {}

    def _as_database_user(self) -> dict[str, Any]:
        """PostgreSQL refuses to run as root."""
        return {"cwd": "/"} | ({"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {})

    def _database(self, driver: str, name: str) -> str:
        scheme = f"postgresql+{driver}".rstrip("+")
        return f"{scheme}://{USER}:{self.passwords['postgres']}@{HOST}:{self.ports['postgres']}/{name}"

    def _make_databases(self) -> None:
        import psycopg2

        with closing(psycopg2.connect(self._database("", "postgres"))) as connection:
            connection.autocommit = True
            for name in ("prefect", "mlflow", "accounts"):
                with suppress(psycopg2.errors.DuplicateDatabase):
                    connection.cursor().execute(f"CREATE DATABASE {name}")

    def _s3(self) -> tuple[list[Any], dict[str, str]]:
        """SeaweedFS takes its one account from the AWS variables."""
        (data := self.private / "s3").mkdir(exist_ok=True)
        return [
            *(_program("weed"), "server", "-s3", f"-dir={data}", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=1000"),
            *("-volume.preStopSeconds=0", "-s3.port.iceberg=0", "-s3.iam=false"),
            *(f"-{name}.port={self.ports[name]}" for name in WEED),
            *(f"-{name}.port.grpc={self.ports[f'{name}-grpc']}" for name in WEED),
        ], {}

    def file_system(self) -> Any:
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(
            access_key=USER,
            secret_key=self.passwords["s3"],
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            region=self.environment["AWS_REGION"],
            allow_bucket_creation=True,
        )

    def _make_bucket(self) -> None:
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.file_system().create_dir(BUCKET)

    def _prefect(self) -> tuple[list[Any], dict[str, str]]:
        return [BIN / "prefect", "server", "start", "--host", HOST, "--port", self.ports["prefect"]], {
            "PREFECT_SERVER_API_AUTH_STRING": self.environment["PREFECT_API_AUTH_STRING"],
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": self._database("asyncpg", "prefect"),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.private / "prefect-ui"),
        }

    def _prefect_worker(self) -> tuple[list[Any], dict[str, str]]:
        options = ["--pool", POOL, "--type", "process", "--install-policy", "never"]
        return [BIN / "prefect", "--no-prompt", "worker", "start", *options], {}

    def _find_pool(self) -> None:
        import httpx

        address = f"{self.environment['PREFECT_API_URL']}/work_pools/{POOL}"
        httpx.get(address, auth=(USER, self.passwords["prefect"])).raise_for_status()

    def _mlflow(self) -> tuple[list[Any], dict[str, str]]:
        options = ["--host", HOST, "--port", self.ports["mlflow"], "--workers", 1, "--app-name", "basic-auth"]
        return [BIN / "mlflow", "server", *options, "--artifacts-destination", f"s3://{BUCKET}/mlflow"], {
            "MLFLOW_BACKEND_STORE_URI": self._database("psycopg2", "mlflow"),
            "MLFLOW_AUTH_CONFIG_PATH": str(self.private / "mlflow.ini"),
            "MLFLOW_AUTH_ADMIN_PASSWORD": self.passwords["mlflow"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": self.passwords["mlflow-forms"],
            "MLFLOW_S3_ENDPOINT_URL": self.environment["AWS_ENDPOINT_URL"],
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
        }

    def _spark(self, part: str) -> tuple[list[Any], dict[str, str]]:
        from pyspark.find_spark_home import _find_spark_home

        options = ["--host", HOST, "--port", self.ports[part], "--webui-port", self.ports[f"{part}-ui"]]
        role = "master.Master" if part == "spark-master" else "worker.Worker"
        if part != "spark-master":
            options += ["--cores", 1, "--memory", "3g", "--work-dir", self.private / part, self.master]
        command = [Path(_find_spark_home(), "bin", "spark-class"), f"org.apache.spark.deploy.{role}", *options]
        return command, {"SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


def _free_ports() -> dict[str, int]:
    """From below the range that outgoing connections use, so that a stopped part finds its port free again."""
    ports: dict[str, int] = {}
    with ExitStack() as held:
        for name in PORTS:
            while name not in ports:
                with suppress(OSError):
                    probe = held.enter_context(socket.create_server((HOST, 20_000 + secrets.randbelow(10_000))))
                    ports[name] = probe.getsockname()[1]
    return ports


def _program(name: str) -> str:
    """Debian keeps PostgreSQL's server off the path."""
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := shutil.which(name) or shutil.which(name, path=BIN) or (debian and str(debian[-1])):
        return found
    raise SystemExit(f"'{name}' is not on the path. Install PostgreSQL and SeaweedFS, as docs/operations.md says.")


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"all, unless some are named: {', '.join(PARTS)}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    if options.action == "stop" and not (options.folder / "private").is_dir():
        parser.error(f"No service was started in {options.folder}.")
    service = Service.at(options.folder)
    getattr(service, options.action)(options.parts or PARTS)
    if options.action == "start":
        for part in filter(service.process, ("prefect", "mlflow")):
            print(f"{part}: http://{HOST}:{service.ports[part]}")
        print(f"To use the service: . {shlex.quote(str(service.folder / 'environment'))}")


if __name__ == "__main__":
    main()
