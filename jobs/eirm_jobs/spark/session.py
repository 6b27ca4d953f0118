"""Starting and stopping a Spark session."""

import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from eirm_core.errors import InputError
from eirm_jobs.running.faults import Unavailable
from eirm_jobs.spark.options import SparkOptions, submitted

EVERYWHERE = {
    "spark.app.name": "eirm",
    "spark.ui.showConsoleProgress": "false",
    # Each task has one core to itself.
    "spark.executorEnv.POLARS_MAX_THREADS": "1",
    # A task goes to the executor that has its arrays if that is free, and never waits for it.
    "spark.locality.wait": "0",
}
ONE_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.master.rest.enabled": "false",
    "spark.ui.enabled": "false",
}
# Without a count of attempts, local mode gives up at the first lost worker.
ALL_CORES = "local[*,4]"
DEFAULT_PORTS = {"sc": 15002, "spark": 7077}


@contextmanager
def spark_session(options: SparkOptions, log: Path) -> Iterator[SparkSession]:
    """A session that is already active, as in a notebook, is used as it is and left running."""
    warnings.filterwarnings("ignore", message=".*PySpark.*pandas")  # We exchange Arrow batches only.
    if active := SparkSession.getActiveSession():
        yield active
        return
    _require_listener(options.address or "")
    session = _connect(options) if options.is_connect else _launch(options, log)
    try:
        yield session
    finally:
        session.stop()


def _require_listener(address: str) -> None:
    """Spark would go on knocking for minutes. Of several standalone masters, any one may be down."""
    parts = urlsplit(address)
    if parts.scheme in DEFAULT_PORTS and "," not in parts.netloc:
        try:
            socket.create_connection((parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme]), timeout=30).close()
        except ValueError:
            raise InputError(f"The port of {parts.scheme}://{parts.netloc} is not a number. Correct it.") from None
        except OSError as error:
            raise Unavailable(
                f"Spark does not answer at {parts.scheme}://{parts.netloc} ({error}). Start it, or correct the address."
            ) from None


def _connect(options: SparkOptions) -> SparkSession:
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    return ConnectSession.builder.config(map={**options.settings, "spark.remote": options.address}).create()  # type: ignore[return-value]


def _launch(options: SparkOptions, log: Path) -> SparkSession:
    settings = dict(EVERYWHERE)
    if not submitted():
        settings["spark.master"] = options.address or ALL_CORES
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if settings.get("spark.master", "").startswith("local"):
        settings |= ONE_MACHINE
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    conf = SparkConf().setAll(list((settings | options.settings).items()))
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        try:
            # PySpark keeps one JVM for the life of the process.
            gateway = SparkContext._gateway or launch_gateway(conf, {"stdout": output, "stderr": output})
            return SparkSession(SparkContext(conf=conf, gateway=gateway))
        except (PySparkException, Py4JError) as error:
            cause = getattr(error, "java_exception", None) or _last_words(log)
            raise InputError(
                f"Spark did not start. Check its master and settings, and Java's version.\n{cause}"
            ) from None


def _last_words(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    return "\n".join([line for line in lines if line and not line.startswith("\t")][-3:])  # Tabs mark stack frames.
