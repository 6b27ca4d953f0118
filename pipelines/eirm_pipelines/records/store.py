"""Where MLflow keeps its records: at MLFLOW_TRACKING_URI if that is set, and otherwise in the work folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit


@dataclass(frozen=True)
class Store:
    work: Path

    @property
    def is_own(self) -> bool:
        return not os.environ.get("MLFLOW_TRACKING_URI")

    @property
    def database(self) -> Path:
        return self.work.absolute() / "mlflow.db"

    @property
    def uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(self.database.as_posix(), safe='/: ')}"

    @property
    def server(self) -> str | None:
        """The address of a tracking server, without any user name or password."""
        parts = urlsplit(self.uri)
        if parts.scheme not in ("http", "https"):
            return None
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"

    @property
    def artifacts(self) -> str | None:
        """A server chooses for itself. A bare database would choose the current folder."""
        is_database = urlsplit(self.uri).scheme.startswith(("sqlite", "postgresql", "mysql", "mssql"))
        return (self.work.absolute() / "artifacts").as_uri() if is_database else None


def experiment_page(server: str, experiment: str) -> str:
    # Without the query, MLflow opens on a welcome page for tracing language models.
    return f"{server}/#/experiments/{experiment}/runs?workflowType=machine_learning"
