"""Publishes cycles into numbered folders, without Prefect or MLflow."""

import itertools
from dataclasses import replace

import polars as pl

from eirm_core import Layout, Tables
from eirm_core.assessment.population.conditioning import Conditioning
from eirm_core.engine import Threads
from eirm_core.model.design.grouping import is_whole
from eirm_core.results.calibrate import calibrate
from eirm_jobs.ingest.datasets import partitioned_for, stored_dataset
from eirm_jobs.publication.context import Context
from eirm_jobs.publication.sequence import publish
from eirm_jobs.publication.settings import Linking, Publication
from eirm_jobs.running.reuse import Steps
from eirm_pipelines.settings.config import Cycle, CycleModel
from eirm_pipelines.settings.design import with_design

SETTINGS = Publication(
    weight="w", school=("school",), plausible_values=Conditioning(n=5, background=("ses",)), tables=Tables(by=("sex",))
)


class Programme:
    def __init__(self, folder, model="2pl", formula=None, layout=None, engine=None, anchors=None, **settings):
        self.folder, self.count, self.engine = folder, itertools.count(), engine or Threads()
        self.model = CycleModel(**{"name": "scale", "model": model, "formula": formula, "weight": "w"} | settings)
        self.layout, self.anchors, self.steps = layout or Layout(), anchors, Steps(str(folder / "steps"), "local")

    def run(self, cycle, data, earlier=None, programme="test", **settings):
        """data: the responses and the item table."""
        own, store = self.folder / str(next(self.count)), str(self.folder / "datasets")
        own.mkdir(parents=True)
        responses, items = str(own / "responses.parquet"), str(own / "items.csv")
        data[0].write_parquet(responses)
        data[1].write_csv(items)
        stated = {"layout": self.layout, "models": (self.model,), "publication": replace(SETTINGS, **settings)}
        whole = Cycle(programme=programme, cycle=str(cycle), responses=(responses,), **stated)

        def read(layout):
            return stored_dataset([responses], items, layout, store, self.engine)

        (layout,), spec = whole.layouts(), self.model.specification
        dataset = partitioned_for(spec, read(layout), layout, read)
        self.fit = calibrate(dataset, spec, engine=Threads(), anchors=self.anchors)
        publication = with_design(whole, {self.model.name: dataset}).publication
        if not is_whole(dataset, publication.school):
            dataset = read(replace(layout, cluster=publication.school))
        inputs = (spec, items, layout, dataset, earlier)
        context = Context(programme, str(cycle), publication, *inputs, self.engine, self.steps, store)
        context.check()
        self.out = own / "publication"
        return publish(context, self.fit, self.out)

    def table(self, name):
        return pl.read_parquet(self.out / f"{name}.parquet")

    def trends(self, cycles, method):
        """The change in the mean and its error, by pair of cycles."""
        bank, found = None, {}
        for number, data in enumerate(cycles):
            bank = self.run(number, data, bank, link=Linking(method)).bank
            rows = (
                self.table("tables/trends").filter(by="all", statistic="mean")["since", "change", "se"].rows()
                if number
                else []
            )
            found |= {(int(since), number): (change, se) for since, change, se in rows}
        return found, bank
