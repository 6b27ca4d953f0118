"""The front door: from frames or files to a DIF scan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eirm_core.assessment.dif.result import Dif
from eirm_core.assessment.dif.rules import DifRules
from eirm_core.assessment.dif.scan import Request, references_of, scan_cycles, scan_dataset
from eirm_core.data.files.arguments import as_settings, as_tuple
from eirm_core.data.files.layout import Layout
from eirm_core.data.items.dataset import Dataset, MissingRules
from eirm_core.engine import Engine, Threads
from eirm_core.model.loading import load_for
from eirm_core.model.request.choices import ModelName
from eirm_core.model.request.specification import Specification


def scan_dif(
    data: Any,
    items: Any = None,
    *,
    group: str | Sequence[str],
    id: str | None = None,
    reference: str | int | Mapping[str, str | int] | None = None,
    model: ModelName = "2pl",
    weight: str | None = None,
    cluster: str | Sequence[str] = (),
    anchors: str | Sequence[str] = (),
    explain: str | None = None,
    likelihood_ratio: bool = False,
    rules: DifRules | None = None,
    missing: MissingRules | None = None,
    layout: Layout | None = None,
    engine: Engine | None = None,
) -> Dif:
    """Test every item in every group against the reference group, by the model and by observed scores.

    group            : one grouping variable or several, each scanned on its own
    reference        : a value, or one for each variable by its name; by default the largest group
    model            : free slopes by default, since a Rasch model takes unequal slopes and unequal groups for DIF
    anchors          : items that are taken to be free of DIF; by default purification chooses them
    explain          : a formula of item properties, on which each group's DIF is regressed
    likelihood_ratio : also test each pair by refitting, which is slow
    rules            : the thresholds

    The other settings are those of `fit`.
    """
    variables = tuple(dict.fromkeys(_names(group)))
    references = references_of(variables, reference)
    request = _request(model, weight, cluster, missing, rules, anchors, explain, likelihood_ratio)
    dataset = _load(data, items, request.spec, id, layout, variables)
    return scan_dataset(dataset, references, request, engine or Threads())


def scan_drift(
    cycles: Mapping[str | int, Any],
    items: Any = None,
    *,
    id: str | None = None,
    reference: str | int | None = None,
    model: ModelName = "2pl",
    weight: str | None = None,
    cluster: str | Sequence[str] = (),
    anchors: str | Sequence[str] = (),
    explain: str | None = None,
    likelihood_ratio: bool = False,
    rules: DifRules | None = None,
    missing: MissingRules | None = None,
    layout: Layout | None = None,
    engine: Engine | None = None,
) -> Dif:
    """`scan_dif` with the cycle as the group, against the first cycle unless another is the `reference`.

    cycles : each cycle's data by its name, the oldest first; or its data and its own item table, as a pair
    """
    request = _request(model, weight, cluster, missing, rules, anchors, explain, likelihood_ratio)
    inputs = {str(name): data if isinstance(data, tuple) else (data, items) for name, data in cycles.items()}
    datasets = {name: _load(data, own, request.spec, id, layout, ()) for name, (data, own) in inputs.items()}
    first = next(iter(datasets), "") if reference is None else str(reference)
    return scan_cycles(datasets, first, request, engine or Threads())


def _request(
    model: ModelName,
    weight: str | None,
    cluster: str | Sequence[str],
    missing: MissingRules | None,
    rules: DifRules | None,
    anchors: str | Sequence[str],
    explain: str | None,
    likelihood_ratio: bool,
) -> Request:
    counting = as_settings(MissingRules, missing or {}, "missing")
    spec = Specification(model=model, weight=weight, cluster=_names(cluster), missing=counting)
    return Request(spec, as_settings(DifRules, rules or {}, "rules"), _names(anchors), explain, likelihood_ratio)


def _load(
    data: Any, items: Any, spec: Specification, id: str | None, layout: Layout | None, variables: Sequence[str]
) -> Dataset:
    own = as_settings(Layout, layout or {}, "layout")
    own = replace(own, columns=tuple(dict.fromkeys([*own.columns, *variables])))
    return load_for(spec, data, items, spec.layout(id or own.id, own))


def _names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(map(str, as_tuple(names)))
