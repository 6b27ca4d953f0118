"""Axes and marks, drawn as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from eirm_core.plots.pages import render

N_COLOURS = 8
LETTER_WIDTH = 6.4
Shape = Literal["line", "area", "dots", "rule"]


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def around(cls, label: str, *values: ArrayLike, n_ticks: int = 6) -> "Axis":
        """Covers the finite values, with ticks at multiples of 1, 2 or 5 times a power of ten."""
        finite = np.concatenate([np.ravel(np.asarray(some, float)) for some in values])
        finite = finite[np.isfinite(finite)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
        if high - low < 1e-9 * max(1, abs(high)):
            low, high = low - 1, high + 1
        power = 10.0 ** math.floor(math.log10((high - low) / n_ticks))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= n_ticks)
        ticks = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(label, low, high, [(tick, f"{tick:zg}".replace("-", "\N{MINUS SIGN}")) for tick in ticks])

    def padded(self, share: float = 0.04) -> "Axis":
        room = share * (self.high - self.low)
        return Axis(self.label, self.low - room, self.high + room, self.ticks)

    def share(self, values: Any) -> Any:
        """How far along the axis a number lies, or each of an array."""
        return (values - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Mark:
    shape: Shape
    path: str
    colour: int
    hint: str


@dataclass
class Chart:
    """Marks take values on the axes. `series` picks a colour, and `hint` shows when the pointer rests on a mark."""

    title: str
    x: Axis
    y: Axis
    width: int = 540
    height: int = 270
    span: Literal["", "wide", "tall"] = ""  # over two cells of the page's grid
    marks: list[Mark] = field(default_factory=list)
    texts: list[tuple[float, float, str]] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        longest_tick = max((len(text) for _, text in self.y.ticks), default=0)
        self.left = round(10 + LETTER_WIDTH * longest_tick) + (18 if self.y.label else 0)
        self.bottom = self.height - (38 if self.x.label else 20)
        self.top, self.right = 8, self.width - 10

    def line(self, x: ArrayLike, y: ArrayLike, series: int = 0, hint: str = "") -> None:
        self._add("line", "M" + " ".join(self._points(x, y)), series, hint)

    def area(self, x: ArrayLike, y: ArrayLike, series: int = 0, hint: str = "") -> None:
        self._add("area", "M" + " ".join(self._points(x, y)), series, hint)

    def dots(self, x: ArrayLike, y: ArrayLike, series: int = 0, hint: str = "") -> None:
        self._add("dots", "".join(f"M{point}h0" for point in self._points(x, y)), series, hint)

    def rule(self, x: ArrayLike, y: ArrayLike) -> None:
        self._add("rule", "M" + " ".join(self._points(x, y)), 0, "")

    def text(self, x: float, y: float, text: str) -> None:
        self.texts.append((self.across(x), self.down(y), text))

    def across(self, x: float) -> float:
        return round(self.left + self.x.share(x) * (self.right - self.left), 1)

    def down(self, y: float) -> float:
        return round(self.bottom - self.y.share(y) * (self.bottom - self.top), 1)

    def __html__(self) -> str:
        return render("chart.html", chart=self, n_colours=N_COLOURS)

    def _add(self, shape: Shape, path: str, series: int, hint: str) -> None:
        if len(path) > 1:
            self.marks.append(Mark(shape, path, series % N_COLOURS, hint))

    def _points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        across = self.left + self.x.share(np.asarray(x, float)) * (self.right - self.left)
        down = self.bottom - self.y.share(np.asarray(y, float)) * (self.bottom - self.top)
        finite = np.isfinite(across + down)
        return [f"{a:.1f},{d:.1f}" for a, d in zip(across[finite].tolist(), down[finite].tolist(), strict=True)]
