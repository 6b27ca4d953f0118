"""One grouping variable, scanned by both methods and set out in tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import polars as pl

from eirm_core.assessment.dif import facets
from eirm_core.assessment.dif.drift import stacked
from eirm_core.assessment.dif.groups import Groups, with_items
from eirm_core.assessment.dif.likelihood_ratio import likelihood_ratios
from eirm_core.assessment.dif.modelled import ModelScan, is_usable
from eirm_core.assessment.dif.observed import Columns, ObservedScan
from eirm_core.assessment.dif.result import Dif
from eirm_core.assessment.dif.rules import NOT_ESTIMABLE, UNKNOWN, DifRules, class_names, p_value
from eirm_core.assessment.dif.sample import GroupSample, max_scores
from eirm_core.data.files.columns import as_text
from eirm_core.data.items.dataset import Dataset
from eirm_core.engine import Engine, serial_blas
from eirm_core.errors import DesignError, listed
from eirm_core.model.request.placement import require_columns
from eirm_core.model.request.specification import Specification
from eirm_core.results.diagnostics.items import item_fit
from eirm_core.results.disclosure import Withheld

LEADING = ("variable", "item", "group", "reference", "flagged", "class", "flagged_by", "reason", "n", "n_reference")
GROUP_FIGURES = ("mean", "sd", "test_effect", "test_effect_se", "test_effect_unsigned")
CURVES = dict.fromkeys(("group", "item"), pl.String) | dict.fromkeys(("theta", "expected", "observed", "n"), pl.Float64)
ITEM_FIT = ("rmsd", "md", "infit", "outfit", "misfit")


@dataclass(frozen=True)
class Request:
    """What to do for each variable; `scan_dif` describes the settings.

    domain   : the item table's column whose values are scanned apart
    withheld : by variable, what the cycle's publication keeps back
    """

    spec: Specification
    rules: DifRules
    anchors: tuple[str, ...] = ()
    explain: str | None = None
    likelihood_ratio: bool = False
    domain: str | None = None
    withheld: Mapping[str, Withheld] = field(default_factory=dict)

    def groups(self, dataset: Dataset, variable: str, reference: str | None) -> Groups:
        return Groups.of(dataset, variable, reference, self.withheld.get(variable, Withheld()).joined)


def scan(dataset: Dataset, groups: Groups, request: Request, engine: Engine) -> Dif:
    """On one dimension, a group's strength in one domain would pass for DIF in all of that domain's items."""
    _require_anchors(dataset, request)
    with serial_blas():
        if not request.domain:
            return _Scan(dataset, groups, request, engine).result()
        domains = as_text(dataset.items[request.domain])
        parts = {
            name: with_items(dataset, domains.eq_missing(name).to_numpy())
            for name in domains.drop_nulls().unique().sort()
        }
        return Dif.joined([_of_domain(name, part, groups, request, engine) for name, part in parts.items()])


def _of_domain(name: str, dataset: Dataset, groups: Groups, request: Request, engine: Engine) -> Dif:
    own = set(dataset.items["item"].cast(pl.String).str.to_lowercase())
    anchors = tuple(item for item in request.anchors if item.lower() in own)
    if request.anchors and not anchors:
        raise DesignError(f"None of the anchors is in the domain '{name}'. Add some, or leave them to purification.")
    found = _Scan(dataset, groups, replace(request, anchors=anchors), engine).result()
    figures, facets = (table.with_columns(domain=pl.lit(name)) for table in (found.groups, found.facets))
    settings = found.settings | {"anchors": list(request.anchors)}
    return replace(found, groups=figures, facets=facets, settings=settings, notes=[f"{name}, {n}" for n in found.notes])


def _require_anchors(dataset: Dataset, request: Request) -> None:
    known = set(dataset.items["item"].cast(pl.String).str.to_lowercase())
    if unknown := [name for name in request.anchors if name.lower() not in known]:
        raise DesignError(f"The anchor '{unknown[0]}' is not among the calibrated items. Check its name.")


class _Scan:
    def __init__(self, dataset: Dataset, groups: Groups, request: Request, engine: Engine) -> None:
        self.groups, self.request, self.engine, self.rules = groups, request, engine, request.rules
        self.items, self.labels = dataset.items["item"].cast(pl.String), pl.Series(groups.labels, dtype=pl.String)
        self.design = facets.facet_design(dataset.items, request.explain) if request.explain else None
        self.sample = GroupSample.of(dataset, groups, request.spec, self.rules, engine)
        anchors = self._given_anchors()
        self.observed = ObservedScan(self.sample, engine).run(anchors)
        self.model = ModelScan(self.sample, engine)
        self.modelled = self.model.run(anchors)
        self.anchors = self.modelled.anchors
        self.batches = list(zip(self.model.batches, self.modelled.found.contrasts, strict=True))
        self.points = [batch.consequences.points(found, self.anchors[batch.focal]) for batch, found in self.batches]

    def _given_anchors(self) -> np.ndarray | None:
        if not self.request.anchors:
            return None
        anchors = self.items.str.to_lowercase().is_in([name.lower() for name in self.request.anchors]).to_numpy()
        if (adrift := self.sample.testable.any(1) & ~(self.sample.testable & anchors).any(1)).any():
            group = self.groups.labels[1 + adrift.argmax()]
            raise DesignError(
                f"No anchor has enough responses from both '{group}' and the reference "
                f"'{self.groups.labels[0]}' of '{self.groups.variable}'. Add anchors, or leave them to purification."
            )
        return anchors

    def result(self) -> Dif:
        table = self._table()
        tables = (table, self._groups(table), self._facets(), self._curves())
        table, groups, explained, curves = (
            part.select(pl.repeat(self.groups.variable, part.height, eager=True).alias("variable"), pl.all())
            for part in tables
        )
        spec, request = self.request.spec, self.request
        settings: dict[str, object] = {"model": spec.model, "weight": spec.weight, "cluster": list(spec.cluster)}
        settings |= {"missing": asdict(spec.missing), "anchors": list(request.anchors), "explain": request.explain}
        table = table.select(*LEADING, pl.exclude(LEADING))
        return Dif(table, groups, explained, curves, self.rules, settings, not self.model.failed, self._notes())

    def _table(self) -> pl.DataFrame:
        sample, model, observed = self.sample, self.modelled.found, self.observed.found
        focal, item = np.indices(sample.testable.shape).reshape(2, -1)
        polytomous, regression = max_scores(sample.dataset) > 1, observed.columns
        logistic = self.rules.size_class(regression["logistic_r2"], self.rules.r_squared, regression["logistic_p"])
        direction = np.where(polytomous, observed.columns["smd"], observed.columns["mh_delta"])
        columns = {
            "item": self.items.gather(item),
            "group": self.labels.gather(focal + 1),
            "reference": self.labels.gather(0 * focal),
            "n": sample.n[1:],
            "n_reference": sample.n[0, item],
            **self._verdicts(direction),
            "model_class": class_names(model.grade[0], model.columns["delta"]),
            "nonuniform_class": class_names(model.grade[1]),
            "anchor": self.anchors & sample.testable,
            **model.columns,
            "score_effect": self.model.gathered([points["score_effect"] for points in self.points]),
            **self._likelihood_ratios(),
            "ets_class": class_names(observed.grade, direction, polytomous),
            **observed.columns,
            "logistic_class": class_names(logistic),
        }
        flat = {name: values.ravel() if isinstance(values, np.ndarray) else values for name, values in columns.items()}
        table = pl.DataFrame(flat, nan_to_null=True).with_columns(
            pl.col("flagged_by", "reason").replace("", None),
            pl.col("mh_n").fill_null(0).cast(pl.Int64),
            flagged=pl.when(pl.col("class") != NOT_ESTIMABLE).then("flagged"),
        )
        return table.join(self._item_fit(), ["group", "item"], "left", maintain_order="left")

    def _verdicts(self, observed_direction: np.ndarray) -> dict[str, object]:
        """The worst class among the methods that may raise a flag."""
        model, observed, method = self.modelled.found, self.observed.found, self.rules.flag_by
        counted = np.array([method != "mantel_haenszel", method != "model"])[:, None, None]
        grades = np.where(counted, [model.grade.max(0), observed.grade], UNKNOWN)
        by_model, by_scores = counted & [model.flagged, observed.flagged]
        # Curves that cross favour neither group, and get no sign.
        by_shift = counted[0] & (model.grade[0] == grades.max(0))
        direction = np.select([by_shift, grades[1] >= grades[0]], [model.columns["delta"], observed_direction], 0.0)
        failed = np.isin(self.groups.labels[1:], self.model.failed)[:, None]
        of_model = np.where(failed, "the model did not converge", "the data do not identify its effect")
        failure = np.where(counted[0], of_model, "too few persons could be matched, or the odds ratio is infinite")
        reason = np.where(self.sample.testable & (grades.max(0) == UNKNOWN), failure, self.sample.obstacles)
        flagged_by = np.select([by_model & by_scores, by_model, by_scores], ["both", "model", "mantel_haenszel"], "")
        return {
            "flagged": by_model | by_scores,
            "class": class_names(grades.max(0), direction),
            "flagged_by": flagged_by.ravel().tolist(),
            "reason": reason.ravel().tolist(),
        }

    def _likelihood_ratios(self) -> Columns:
        if not self.request.likelihood_ratio:
            return {}
        found = self.model.gathered([likelihood_ratios(batch, self.anchors, own) for batch, own in self.batches], 2)
        chi_square, df = found[..., 0], found[..., 1]
        return {"lr_chi2": chi_square, "lr_df": df, "lr_p": p_value(chi_square, df, self.sample.pair_clusters)}

    def _item_fit(self) -> pl.DataFrame:
        """Against the fit in which all groups share all items."""
        if not (self.model.fit and is_usable(self.model.fit)):
            figures = dict.fromkeys(ITEM_FIT, pl.Float64) | {"misfit": pl.Boolean}
            return pl.DataFrame(schema={"group": pl.String, "item": pl.String} | figures)
        rules = self.rules
        found = item_fit(self.model.fit, mean_square_range=rules.mean_square, rmsd_cut=rules.rmsd, engine=self.engine)
        return found.by_group.filter(pl.col("n") >= rules.min_cases).select("group", "item", *ITEM_FIT)

    def _groups(self, table: pl.DataFrame) -> pl.DataFrame:
        figures = {name: np.full(len(self.labels), np.nan) for name in GROUP_FIGURES}
        for (batch, contrasts), points in zip(self.batches, self.points, strict=True):
            x, _ = batch.unlinked.linked(contrasts)
            members = np.append(0, batch.focal + 1)
            figures["mean"][members], figures["sd"][members] = batch.consequences.abilities(x)
            for name in GROUP_FIGURES[2:]:
                figures[name][members[1:]] = points[name]
        reasons = [f"the group {reason}" if reason else None for reason in self.sample.group_obstacles]
        columns = {"group": self.labels, "is_reference": np.arange(len(self.labels)) == 0, "n": self.groups.sizes}
        groups = pl.DataFrame(columns | {"reason": pl.Series(reasons, dtype=pl.String)} | figures, nan_to_null=True)
        counts = table.group_by("group").agg(
            n_flagged=pl.when(pl.col("flagged").count() > 0).then(pl.col("flagged").sum()),
            n_not_estimable=pl.col("flagged").null_count(),
            n_anchors=pl.col("anchor").sum(),
        )
        groups = groups.join(counts, "group", "left", maintain_order="left")
        if not self.groups.n_without_value:
            return groups
        rest = {"is_reference": [False], "n": [self.groups.n_without_value], "reason": ["these persons have no value"]}
        return pl.concat([groups, pl.DataFrame(rest)], how="diagonal")

    def _facets(self) -> pl.DataFrame:
        parts = [pl.DataFrame(schema={"group": pl.String} | facets.SCHEMA)]
        for batch, contrasts in self.batches:
            for focal, contrast in zip(batch.focal, contrasts, strict=True):
                if self.design:
                    regression = facets.explain(self.design, contrast.effect, contrast.effect_covariance)
                    parts.append(regression.select(pl.lit(self.groups.labels[focal + 1]).alias("group"), pl.all()))
        return pl.concat(parts)

    def _curves(self) -> pl.DataFrame:
        parts = [pl.DataFrame(schema=CURVES)]
        for number, batch in enumerate(self.model.batches):
            curves = batch.consequences.curves()
            members = np.append(0, batch.focal + 1)[curves["group"]]
            names = {"group": self.labels.gather(members), "item": self.items.gather(curves["item"])}
            parts.append(pl.DataFrame(curves | names, nan_to_null=True).filter((members > 0) | (number == 0)))
        return pl.concat(parts)

    def _notes(self) -> list[str]:
        notes = []
        if self.groups.n_without_value:
            notes.append(f"{self.groups.n_without_value:,} persons have no value, and are left out of the comparison.")
        if self.groups.joined is not None:
            notes.append(f"A few persons have no value, and count with '{self.groups.joined}' so that none stands out.")
        if failed := self.model.failed:
            notes.append(f"The model did not converge for {listed(failed)}. Check the scoring, or use a simpler model.")
        for method, purified in (("model", self.modelled), ("matching score", self.observed)):
            if purified.ending == "cycle":
                notes.append(
                    f"Purification of the {method} went round in a cycle, so all items flagged in it were dropped."
                )
            elif purified.ending == "cap" and purified.rounds:
                notes.append(f"Purification of the {method} had not settled after {purified.rounds} rounds.")
        flagged = self.modelled.found.flagged | self.observed.found.flagged
        share = flagged.sum(1) / np.maximum(self.sample.testable.sum(1), 1)
        if mostly := self.labels[1:].filter(share > 0.5).to_list():
            notes.append(
                f"Most items are flagged for {listed(mostly)}. Which are at fault "
                "then depends on the anchors, so choose those from the items' content."
            )
        return [f"{self.groups.variable}: {note}" for note in notes]


def scan_dataset(dataset: Dataset, references: Mapping[str, str | None], request: Request, engine: Engine) -> Dif:
    """references: the variables to scan, each with its reference or None."""
    require_columns(set(references), frozenset(dataset.person_columns), "The DIF scan")
    variables = [request.groups(dataset, variable, reference) for variable, reference in references.items()]
    found = Dif.joined([scan(dataset, groups, request, engine) for groups in variables])
    for variable, withheld in request.withheld.items():
        found = found.withholding(variable, withheld.labels)
    return found


def scan_cycles(datasets: Mapping[str, Dataset], reference: str, request: Request, engine: Engine) -> Dif:
    dataset, groups, notes = stacked(datasets, reference)
    # Each cycle keeps its own clusters whole, and a code that recurs in another cycle is another cluster.
    found = scan(replace(dataset, cluster=request.spec.cluster), groups, request, engine)
    return replace(found, notes=[*notes, *found.notes])


def references_of(
    variables: Sequence[str], reference: str | int | Mapping[str, str | int] | None
) -> dict[str, str | None]:
    if not variables:
        raise DesignError("Name at least one column as the `group`.")
    if reference is not None and not isinstance(reference, Mapping):
        if len(variables) > 1:
            raise DesignError(f"With several grouping variables, say whose reference '{reference}' is.")
        reference = {variables[0]: reference}
    given = dict(reference or {})
    if strays := set(given) - set(variables):
        raise DesignError(f"A reference is given for '{strays.pop()}', which is not among the grouping variables.")
    return {name: as_text(pl.Series([given[name]]))[0] if name in given else None for name in variables}
