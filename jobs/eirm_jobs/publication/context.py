"""What every step of a publication works from."""

from dataclasses import dataclass, replace

from eirm_core.data import storage
from eirm_core.data.dataset import Dataset, MissingRules
from eirm_core.data.layout import Layout
from eirm_core.data.problems import missing_column, raise_errors
from eirm_core.engine import Engine
from eirm_core.errors import DesignError
from eirm_core.linking.bank import Bank
from eirm_core.model.specification import Specification
from eirm_core.reporting.replication import Replicates
from eirm_core.reporting.roll import Roll
from eirm_core.reporting.sample import Sample
from eirm_core.scoring.curves import Normal
from eirm_jobs.publication.settings import Publication
from eirm_jobs.reuse import Steps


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

    def suppressed(self, column: str) -> set[str]:
        """The values of a column whose figures must not be given anywhere, whether or not it is tabulated."""
        tables = replace(self.settings.all_tables, labels={}, reference={})
        roll = Roll(
            self.sample(), tables if column in tables.by else replace(tables, by=(column,), complementary=False)
        )
        breakdowns = zip(roll.breakdowns, roll.rows(roll.weight > 0), strict=True)
        breakdown, rows = next(pair for pair in breakdowns if pair[0].columns == [column])
        return {label for label, reason in zip(breakdown.labels, rows.hidden, strict=True) if reason}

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
