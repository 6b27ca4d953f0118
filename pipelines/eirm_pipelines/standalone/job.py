"""What `eirm fit` and `eirm dif` share: checked data and an engine, and results that appear only when complete."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from eirm_core.checks.check import Findings, check
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset
from eirm_core.data.load import examine
from eirm_core.engine import Engine, Threads
from eirm_core.model.request.specification import Specification
from eirm_jobs.engines import EngineName, open_engine
from eirm_jobs.ingest.datasets import partitioned_for, stored_dataset
from eirm_jobs.running.drafts import deliver_files, draft_for, require_replaceable
from eirm_jobs.spark.options import SparkOptions
from eirm_pipelines import terminal


@dataclass(frozen=True)
class OpenJob:
    dataset: Dataset
    findings: Findings
    engine: Engine
    draft: Path


@dataclass(frozen=True)
class Job:
    data: str
    items: str | None
    layout: Layout
    engine: EngineName
    spark: SparkOptions
    out: Path

    @property
    def title(self) -> str:
        return Path(storage.display(self.data)).name

    @contextmanager
    def opened(self, model: Specification, outputs: Iterable[str], anchors: str | None = None) -> Iterator[OpenJob]:
        """The draft is published on leaving. A file in the way of one of the `outputs` is refused before any work."""
        inputs = list(filter(None, (self.data, self.items, anchors)))
        require_replaceable(outputs, self.out, inputs)
        terminal.announce_compiling()
        with draft_for(self.out) as draft, open_engine(self.engine, self.spark, draft.parent / "spark.log") as engine:
            read, layout = partial(self._read, engine, draft.parent / "datasets"), self.layout
            with terminal.activity("Reading and checking"):
                findings = check(read(layout), layout=layout, engine=engine, models=[model], anchors=[anchors])
                dataset = partitioned_for(model, findings.passed(), layout, read)
            yield OpenJob(dataset, findings, engine, draft)
            deliver_files(draft, self.out, inputs)

    def _read(self, engine: Engine, scratch: Path, layout: Layout) -> Dataset:
        """Executors read their own partitions from files; threads need no files."""
        if isinstance(engine, Threads):
            return examine(self.data, self.items, layout)
        return stored_dataset([self.data], self.items, layout, str(scratch), engine)
