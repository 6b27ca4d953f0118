"""Choosing between threads and Spark."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from eirm_core.errors import InputError
from eirm_jobs.spark.options import SparkOptions, submitted

if TYPE_CHECKING:
    from eirm_core.engine import Engine

EngineName = Literal["auto", "local", "spark"]


def choose_engine(name: EngineName, spark: SparkOptions) -> Literal["local", "spark"]:
    """`auto` means Spark only on a named cluster: on one machine it runs the same kernels plus its own overhead."""
    if name == "local" or (name == "auto" and not spark.address and not submitted()):
        return "local"
    if find_spec("pyspark") is None:
        raise InputError("The Spark engine needs PySpark. Install eirm with its 'spark' extra, or use engine 'local'.")
    if not spark.is_connect and not has_java():
        raise InputError("The Spark engine needs Java 17 or later. Install it, set JAVA_HOME, or use engine 'local'.")
    return "spark"


def has_java() -> bool:
    home = os.environ.get("JAVA_HOME")
    return shutil.which(Path(home, "bin", "java") if home else "java") is not None


@contextmanager
def open_engine(name: EngineName, spark: SparkOptions, log: Path) -> Iterator["Engine"]:
    """Whatever Spark prints goes to the file `log`."""
    if choose_engine(name, spark) == "local":
        from eirm_core.engine import Threads

        yield Threads()
    else:
        from eirm_jobs.spark.engine import Spark
        from eirm_jobs.spark.session import spark_session

        with spark_session(spark, log) as session, Spark(session) as engine:
            yield engine
