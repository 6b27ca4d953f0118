"""What every step of a publication works from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eirm_core.assessment.bank.bank import Bank
from eirm_core.assessment.figures.replication import Replicates
from eirm_core.assessment.figures.roll import Roll
from eirm_core.assessment.figures.sample import Sample
from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.data.files.problems import missing_column, raise_errors
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.model.items.curves import Normal
from eirm_core.model.request.specification import Specification
from eirm_core.results.disclosure import Withheld
from eirm_jobs.publication.settings import Publication
from eirm_jobs.running.reuse import Steps


@dataclass(frozen=True)
class Context:
    """
    item_table : the file; `layout` read it and the responses into `dataset`, with each school in one partition
    earlier    : the bank to link to; None in a base cycle
    store      : where datasets are kept, which every executor can reach
    """

    programme: str
    cycle: str
    settings: Publication
    specification: Specification
    item_table: str | None
    layout: Layout
    dataset: Dataset
    earlier: Bank | None
    engine: Engine
    steps: Steps
    store: str

    @property
    def weight(self) -> str | None:
        return self.settings.weight or self.specification.weight

    @property
    def school(self) -> tuple[str, ...]:
        return self.settings.school or self.specification.cluster

    @property
    def missing(self) -> MissingRules:
        return self.settings.missing or self.specification.missing

    def sample(self) -> Sample:
        dataset = self.dataset
        return Sample(dataset.partitions, dataset.person_columns, self.weight, self.school)

    def withheld(self, column: str) -> Withheld:
        """What must not be given anywhere about a column's groups, whether or not it is tabulated."""
        if column not in self.dataset.person_columns:
            return Withheld()
        return self._of_tables.get(column) or self._withheld((column,))[column]

    @cached_property
    def _of_tables(self) -> dict[str, Withheld]:
        return self._withheld(self.settings.all_tables.by)

    def _withheld(self, by: tuple[str, ...]) -> dict[str, Withheld]:
        roll = Roll(self.sample(), replace(self.settings.all_tables, by=by, labels={}, reference={}))
        counted, found = roll.weight > 0, {}
        for breakdown, rows in zip(roll.breakdowns, roll.rows(counted), strict=True):
            if len(breakdown.columns) == 1:
                labels = np.array(breakdown.labels, object)
                takes_all = rows.joined.any() and rows.students.sum() == counted.sum()
                joined = labels[rows.joined][0] if takes_all else None
                found[breakdown.columns[0]] = Withheld(frozenset(labels[rows.hidden != ""]), joined)
        return found

    def check(self) -> None:
        """Whatever can be refused before the first fit."""
        unit = self.settings.link.unit
        self.settings.require_columns(self.dataset)
        Replicates.of(self.settings.tables.replication, self.sample(), self.dataset.n_persons)
        if unit and unit not in self.dataset.items:
            raise_errors(
                [missing_column(unit, storage.display(self.item_table or "the items"), self.dataset.items.columns)]
            )
        if self.earlier:
            self._check_bank(self.earlier)
        elif self.settings.link.method == "concurrent" and self.settings.link.parameters:
            raise DesignError(
                "Concurrent linking needs the earlier responses, not just parameters. Use the method fixed."
            )

    def _check_bank(self, bank: Bank) -> None:
        scale = self.settings.scale
        if bank.programme != self.programme:
            raise DesignError(
                f"The bank belongs to the programme '{bank.programme}', and this is '{self.programme}'. Name a bank of "
                "this programme. To adopt another's scale, export its parameters and give them as `link.parameters`."
            )
        if self.cycle in bank.history:
            raise DesignError(f"The bank of {bank.cycle} already holds the cycle {self.cycle}. Name an earlier bank.")
        moved = any(bank.scales.get(domain, own) != own for domain, own in scale.constants.items())
        if moved or Normal(scale.mean, scale.sd) != bank.target:
            raise DesignError(
                f"The reporting scale was frozen in {next(iter(bank.history))}, with mean {bank.target.mean:g} and SD "
                f"{bank.target.sd:g}. Give `scale` the settings that it had then."
            )
