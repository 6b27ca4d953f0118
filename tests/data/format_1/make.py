"""Wrote the folders beside this file, from simulated responses. Run it with eirm 0.1.0 (commit 5a94756)."""

import tempfile
from pathlib import Path

import numpy as np

from eirm_core import Layout, Tables, fit, scan_dif
from eirm_core.engine import Threads
from eirm_core.model.request.specification import Specification
from eirm_jobs.ingest.datasets import stored_dataset
from eirm_jobs.publication import banking
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.sequence import publish
from eirm_jobs.publication.settings import Publication
from eirm_jobs.running.reuse import Steps
from programme import answered, students, true_items

HERE = Path(__file__).parent
random = np.random.default_rng(1)
items = true_items(random, 8)
wide = answered(random, students(random, 800), items)
wide.drop("ses", "w", "truth").write_parquet(HERE / "responses.parquet")
fit(wide, items["item"], link="probit", formula="~ 0 + item + (1 | id) + (1 | school)").save(HERE / "fit")
scan_dif(wide, items["item"], group="sex").save(HERE / "dif")

banking.stored_at = lambda dataset: "datasets/first"  # in place of this machine's path
with tempfile.TemporaryDirectory() as work:
    items.select("item").write_csv(table := f"{work}/items.csv")
    layout, settings = Layout(cluster=("school",)), Publication(school=("school",), tables=Tables(by=("sex",)))
    dataset = stored_dataset([str(HERE / "responses.parquet")], table, layout, work, Threads())
    inputs = (Specification(), table, layout, dataset, None, Threads(), Steps(work, "local"), work)
    publish(Context("test", "0", settings, *inputs), fit(wide, items["item"]), Path(work, "out")).bank.save(
        HERE / "bank"
    )
