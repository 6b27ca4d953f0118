"""Reading a YAML file into nested dataclasses, and naming the line and the remedy for each mistake."""

from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml
from pydantic import TypeAdapter, ValidationError

from eirm_core.errors import InputError
from eirm_pipelines.errors import ConfigurationError

Settings = TypeVar("Settings")
Place = tuple[str | int, ...]


def read_settings(path: Path, kind: type[Settings]) -> Settings:
    """Values are read as text and converted by their field's type; YAML's own guess makes the country NO false."""
    reader = _Reader(kind)
    values = reader.value(_parse(path), kind, ())
    try:
        settings = TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        for problem in error.errors():
            reader.note_invalid(problem)
    if reader.mistakes:
        raise ConfigurationError("\n".join(f"{path}, line {line}: {text}" for line, text in sorted(reader.mistakes)))
    return settings


def _parse(path: Path) -> yaml.Node:
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise ConfigurationError(
            f"{path} is not valid YAML: {error}\n"
            "Save it as UTF-8, indent with spaces, and put quotes around values that hold ': ' or '#'."
        ) from None
    if not isinstance(root, yaml.MappingNode):
        raise ConfigurationError(f"{path} holds no settings. Write one on each line, such as 'cycle: 2026'.")
    return root


@dataclass
class _Reader:
    root: type
    lines: dict[Place, int] = field(default_factory=dict)
    mistakes: list[tuple[int, str]] = field(default_factory=list)
    misspelt: set[Place] = field(default_factory=set)

    def value(self, node: yaml.Node, kind: Any, place: Place) -> Any:
        self.lines.setdefault(place, _line(node))
        if len(place) > 20:
            raise ConfigurationError(f"{node.start_mark.name}, line {_line(node)}: an alias refers to itself.")
        if isinstance(node, yaml.MappingNode):
            return self._section(node, kind, place)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(child, _element(kind), (*place, n)) for n, child in enumerate(node.value)]
        # One name may stand for a list of one.
        return [node.value] if all(get_origin(option) in (tuple, list) for option in _options(kind)) else node.value

    def _section(self, node: yaml.MappingNode, kind: Any, place: Place) -> dict[str, Any]:
        known, seen = _fields(kind), set()
        values: dict[str, Any] = {}
        for key, child in node.value:
            name = str(key.value)
            if name == "<<" and isinstance(child, yaml.MappingNode):
                values = self.value(child, kind, (*place, name)) | values
            elif name in seen:
                self.mistakes.append((_line(key), f"'{name}' is set twice. Keep one."))
            elif known and name not in known:
                self.mistakes.append((_line(key), f"'{name}' is not a setting. {self._hint(name, known, place)}"))
            elif child.tag != "tag:yaml.org,2002:null":
                self.lines[*place, name] = _line(key)
                values[name] = self.value(child, known.get(name, _element(kind)), (*place, name))
            seen.add(name)
        return values

    def _hint(self, name: str, known: dict[str, Any], place: Place) -> str:
        close = get_close_matches(name.lower(), known, n=1)
        self.misspelt.update((*place, meant) for meant in close)
        homes = [section for section, names in _sections(self.root, "") if name in names]
        if homes and not get_close_matches(name.lower(), known, cutoff=0.85):
            return f"It belongs {' or '.join(f'under {home!r}' if home else 'at the top level' for home in homes)}."
        return f"Did you mean '{close[0]}'?" if close else f"The settings here are: {', '.join(known)}."

    def note_invalid(self, problem: Any) -> None:
        place = problem["loc"]
        line = next(self.lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self.lines)
        if problem["type"] != "missing" or place not in self.misspelt:
            self.mistakes.append((line, _explain(problem, ".".join(p for p in place if isinstance(p, str)))))


def _explain(problem: Any, name: str) -> str:
    given, cause = problem["input"], problem.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause)
    if problem["type"] == "missing":
        return f"'{name}' is missing or empty. Add it."
    if problem["type"] == "dataclass_type":
        return f"'{name}' needs settings of its own, each on an indented line as 'setting: value'."
    if problem["type"] == "tuple_type":
        return f"'{name}' needs a list. Start each entry with '- '."
    shown = f"'{given}'" if isinstance(given, str) else "this"
    return f"'{name}' cannot be {shown}. {problem['msg'].replace('Input', 'It')}."


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _options(kind: Any) -> list[Any]:
    is_union = get_origin(kind) in (Union, UnionType)
    return [option for option in get_args(kind) if option is not type(None)] if is_union else [kind]


def _element(kind: Any) -> Any:
    """The type of a list's entries or a mapping's values."""
    for option in _options(kind):
        if get_origin(option) not in (None, Literal):
            return get_args(option)[1 if len(get_args(option)) == 2 and get_origin(option) is not tuple else 0]
    return Any


def _fields(kind: Any) -> dict[str, Any]:
    return next((get_type_hints(option) for option in _options(kind) if is_dataclass(option)), {})


def _sections(kind: Any, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    known = _fields(kind) or _fields(_element(kind))
    yield name, known
    for child, child_kind in known.items():
        yield from _sections(child_kind, child)
