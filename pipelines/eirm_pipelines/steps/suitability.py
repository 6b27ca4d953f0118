"""What a run would refuse in a cycle's settings once it has the data, so that `eirm check` can say it first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from eirm_core.assessment.dif.groups import Groups
from eirm_core.data.files.problems import Problem, missing_column, raise_errors
from eirm_core.data.items.dataset import Dataset
from eirm_core.errors import InputError
from eirm_core.model.design.grouping import cluster_to_keep_whole
from eirm_pipelines.settings.config import Cycle, CycleModel


def unsuited(cycle: Cycle, models: Sequence[CycleModel], dataset: Dataset) -> Iterator[Problem]:
    """`models` are those that read this dataset."""
    for place, attempt in _attempts(cycle, models, dataset):
        try:
            attempt()
        except InputError as error:
            yield Problem("error", "bad setting", place, str(error))


def _attempts(
    cycle: Cycle, models: Sequence[CycleModel], dataset: Dataset
) -> Iterator[tuple[str, Callable[[], object]]]:
    for model in models:
        yield f"model '{model.name}'", partial(cluster_to_keep_whole, dataset, model)
    if cycle.dif and cycle.published_model in models:
        for group in cycle.dif.groups:
            yield "dif", partial(_require_groups, dataset, group, cycle.dif.references.get(group))
    if cycle.publication and cycle.published_model in models:
        yield "publication", partial(cycle.publication.require_columns, dataset)


def _require_groups(dataset: Dataset, column: str, reference: str | None) -> None:
    if column not in dataset.person_columns:
        raise_errors([missing_column(column, "the data", dataset.person_columns)])
    Groups.of(dataset, column, reference)
