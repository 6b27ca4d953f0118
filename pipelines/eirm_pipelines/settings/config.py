"""A cycle's configuration. `docs/configuration.md` lists each setting."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from eirm_core.data.files import storage
from eirm_core.data.files.layout import Layout
from eirm_core.formula.parse import parse
from eirm_core.model.request.specification import Specification
from eirm_jobs.engines import EngineName
from eirm_jobs.publication.settings import Publication
from eirm_jobs.running.drafts import folder_name
from eirm_jobs.spark.options import SparkOptions
from eirm_pipelines.errors import ConfigurationError
from eirm_pipelines.settings.dif import Monitoring
from eirm_pipelines.settings.settings_file import read_settings

Kind = Literal["calibration", "multilevel", "DIF"]
STORES = ("work", "datasets", "checkpoints", "archive")


@dataclass(frozen=True, kw_only=True)
class CycleModel(Specification):
    name: str
    anchors: str | None = None
    kind: Kind | None = None

    def __post_init__(self) -> None:
        """Parses the formulas now, so that a mistake in one is reported with its line."""
        super().__post_init__()
        for formula in filter(None, (self.formula, self.slopes, self.guessing)):
            parse(formula)

    @property
    def specification(self) -> Specification:
        return Specification(**{setting.name: getattr(self, setting.name) for setting in fields(Specification)})


@dataclass(frozen=True, kw_only=True)
class Cycle:
    programme: str
    cycle: str
    responses: tuple[str, ...]
    items: str | None = None
    layout: Layout = field(default_factory=Layout)
    models: tuple[CycleModel, ...]
    dif: Monitoring | None = None
    publication: Publication | None = None
    engine: EngineName = "auto"
    spark: SparkOptions = field(default_factory=SparkOptions)
    work: str = "eirm-work"
    datasets: str | None = None
    checkpoints: str | None = None
    archive: str | None = None

    def __post_init__(self) -> None:
        if not self.responses:
            raise ConfigurationError("'responses' is empty. Name at least one file.")
        if not self.models:
            raise ConfigurationError("'models' is empty. List at least one, such as '- name: rasch'.")
        folders = [folder_name(model.name).casefold() for model in self.models]
        if alike := [model.name for model, own in zip(self.models, folders, strict=True) if folders.count(own) > 1]:
            raise ConfigurationError(
                f"The models {' and '.join(map(repr, alike))} would share a folder. Give each a name of its own."
            )
        if self.publication and self.publication.model not in (None, *(model.name for model in self.models)):
            raise ConfigurationError(
                f"The publication names the model '{self.publication.model}'. List it in 'models'."
            )
        if self.publication and self.published_model.method != "mml":
            raise ConfigurationError(f"The model '{self.published_model.name}' is published, so it needs method mml.")
        for model in self.models if self.engine == "spark" else ():
            model.estimator.refuse_spark()

    @property
    def published_model(self) -> CycleModel:
        name = self.publication and self.publication.model
        return next(model for model in self.models if name in (None, model.name))

    @property
    def title(self) -> str:
        return f"{self.programme} {self.cycle}"

    @property
    def results(self) -> Path:
        """Holds one folder for each run."""
        return Path(self.work, "results", folder_name(self.programme), folder_name(self.cycle))

    @property
    def dataset_store(self) -> str:
        return self.datasets or storage.join(self.work, "datasets")

    def layouts(self) -> dict[Layout, list[CycleModel]]:
        """One layout serves all the models of one response column, so that the input is read once."""
        by_response: dict[str | None, list[CycleModel]] = {}
        for model in self.models:
            by_response.setdefault(model.layout(self.layout.id, self.layout).response, []).append(model)
        base = self.publication.layout(self.layout) if self.publication else self.layout
        base = self.dif.layout(base) if self.dif else base
        return {
            reduce(lambda layout, model: model.layout(layout.id, layout), models, base): models
            for models in by_response.values()
        }

    def record(self) -> dict[str, Any]:
        """The settings that decide the results. Spark's settings may hold credentials, and stay out."""
        settings = asdict(self.with_inputs(storage.display))
        names = ("programme", "cycle", "responses", "items", "layout", "models", "publication")
        return {name: settings[name] for name in names} | {"dif": self.dif and self.dif.record()}

    def with_inputs(self, change: Callable[[str], str]) -> "Cycle":
        """Applies `change` to the location of every input file."""
        layout, trailing = self.layout, self.layout.trailing
        return replace(
            self,
            responses=tuple(map(change, self.responses)),
            items=self.items and change(self.items),
            layout=replace(
                layout,
                background=tuple(map(change, layout.background)),
                fields=layout.fields and change(layout.fields),
                trailing=trailing and replace(trailing, order=trailing.order and change(trailing.order)),
            ),
            models=tuple(replace(model, anchors=model.anchors and change(model.anchors)) for model in self.models),
            publication=self.publication and self.publication.with_inputs(change),
        )


def read_cycle(path: Path) -> Cycle:
    """Paths in the file are relative to the file."""
    cycle = read_settings(path, Cycle)
    if not storage.local_path(cycle.work):
        raise ConfigurationError(
            f"{path}: 'work' must be a folder on this machine. Give URIs as 'datasets' and 'archive'."
        )

    def locate(place: str) -> str:
        local = storage.local_path(place)
        return str(path.absolute().parent / local) if local else place

    stores = {name: locate(place) for name in STORES if (place := getattr(cycle, name))}
    return replace(cycle.with_inputs(locate), **stores)  # type: ignore[arg-type]


def require_inputs(cycle: Cycle, path: Path) -> None:
    def require(place: str) -> str:
        if (local := storage.local_path(place)) and not local.exists():
            raise ConfigurationError(
                f"{path} names {place}, which does not exist. Give its path in full, or relative to {path.name}."
            )
        return place

    cycle.with_inputs(require)
    for alert in cycle.dif.alerts if cycle.dif else ():
        alert.address()


def is_configuration(place: str | Path) -> bool:
    return Path(place).suffix.lower() in (".yaml", ".yml")
