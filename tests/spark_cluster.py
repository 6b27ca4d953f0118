"""Spark for the tests, on this machine."""

import atexit
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from eirm_jobs.engines import has_java
from eirm_jobs.spark.options import SparkOptions
from eirm_pipelines.servers.loopback import free_port, wait_for_port

TWO_EXECUTORS = "local-cluster[2,1,1024]"


def require_spark():
    if os.environ.get("CI") != "true" and not (has_java() and find_spec("pyspark")):
        pytest.skip("Spark needs Java 17 or later, and eirm's 'spark' extra")


@cache
def shared_session():
    """Two executor processes. Commands that run in this process find the session active, and use it."""
    require_spark()
    from eirm_jobs.spark.session import spark_session

    stack = ExitStack()
    log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "spark.log")
    wait_for_both = {"spark.scheduler.minRegisteredResourcesRatio": "1", "spark.cores.max": "2"}
    session = stack.enter_context(spark_session(SparkOptions(TWO_EXECUTORS, wait_for_both), log))
    atexit.register(stack.close)
    return session


@contextmanager
def connect_server(folder):
    """Yields its address. The server's local disk is in `folder`."""
    require_spark()
    from pyspark.find_spark_home import _find_spark_home

    port = free_port()
    settings = {
        "spark.master": "local[2]",
        "spark.ui.enabled": "false",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.local.dir": folder,
    }
    command = [
        Path(_find_spark_home(), "bin", "spark-submit"),
        *(f"--conf={name}={value}" for name, value in settings.items()),
        "--class=org.apache.spark.sql.connect.service.SparkConnectServer",
        "spark-internal",
    ]
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with subprocess.Popen(command, env=environment, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            assert wait_for_port(port, server)
            yield f"sc://127.0.0.1:{port}"
        finally:
            server.terminate()
