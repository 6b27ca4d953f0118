"""Which Spark to use, and with what settings. It does not import PySpark."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class SparkOptions:
    """`master` is a Spark master URL or a Spark Connect address (sc://...); `settings` pass through to Spark."""

    master: str | None = None
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def address(self) -> str | None:
        named = self.master or self.settings.get("spark.remote") or self.settings.get("spark.master")
        return named or os.environ.get("SPARK_REMOTE")

    @property
    def is_connect(self) -> bool:
        return (self.address or "").startswith("sc://")


def submitted() -> bool:
    """Whether spark-submit started this process, and so has already chosen the cluster."""
    return "PYSPARK_GATEWAY_PORT" in os.environ
