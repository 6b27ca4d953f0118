"""The charts of a fit. Each takes one of its tables."""

import numpy as np
import polars as pl

from eirm_core.plots.chart import LETTER_WIDTH, N_COLOURS, Axis, Chart
from eirm_core.plots.pages import figure

ABILITY = "Ability (logits)"
PROBABILITY = Axis("", -0.03, 1.03, [(0, "0"), (0.5, ".5"), (1, "1")])
FEWEST_OBSERVED = 10
MOST_POINTS = 15
MOST_INTERVALS = 250
LONGEST_LABEL = 34
ROW_HEIGHT = 15
GREY = N_COLOURS - 1


def item_curves(curves: pl.DataFrame) -> list[Chart]:
    """A panel for each item: the model's lines, and observed points wherever enough persons answered."""
    x = Axis.around("", curves["theta"], n_ticks=6)
    is_binary = pl.col("category").max().over("item") == 1
    curves = curves.with_columns(series=pl.when(is_binary).then(0).otherwise("category"))
    curves = curves.filter(~is_binary | (pl.col("category") == 1))
    theta, expected, observed, n = curves.select("theta", "expected", "observed", "n").cast(pl.Float64).to_numpy().T
    lines = curves.with_row_index("rows").group_by("item", "dimension", "series", maintain_order=True).agg("rows")
    several, charts = curves["dimension"].n_unique() > 1, dict[str, Chart]()
    for item, dimension, series, positions in lines.iter_rows():
        if item not in charts:
            charts[item] = Chart(f"{item} ({dimension})" if several else item, x, PROBABILITY, 200, 140)
        rows = np.array(positions)
        charts[item].line(theta[rows], expected[rows], series)
        seen = _thinned(rows[n[rows] >= FEWEST_OBSERVED], MOST_POINTS)
        charts[item].dots(theta[seen], observed[seen], series)
    return list(charts.values())


def information(table: pl.DataFrame) -> Chart:
    y = Axis.around("Information", 0, 1.05 * table["information"])
    chart = Chart("Test information", Axis.around(ABILITY, table["theta"], n_ticks=9), y)
    dimensions = table.sort("theta").partition_by("dimension", as_dict=True)
    for series, ((dimension,), curve) in enumerate(dimensions.items()):
        if len(dimensions) == 1:
            chart.area(*_closed(curve["theta"], curve["information"]), series)
        else:
            chart.legend.append(dimension)
        chart.line(curve["theta"], curve["information"], series, str(dimension))
    return chart


def person_item_map(title: str, abilities: pl.DataFrame, locations: pl.DataFrame) -> Chart:
    """Persons to the left and items' difficulties to the right of one scale. Items beyond it sit at its ends."""
    seen = abilities.filter(pl.col("share") > 1e-3 * pl.col("share").max().over("group"))["theta"]
    y = Axis.around("Ability and difficulty (logits)", seen, locations["b"].clip(-8, 8), n_ticks=9).padded()
    chart = Chart(title, Axis("", -1, 2, [(-0.5, "Persons"), (0, ""), (1, "Items")]), y, height=580, span="tall")
    groups = abilities.filter(pl.col("theta").is_between(y.low, y.high)).sort("theta").partition_by("group")
    tallest = abilities["share"].to_numpy().max()
    for series, group in enumerate(groups):
        width, name = -0.95 * group["share"] / tallest, str(group["group"][0] or "")
        if len(groups) <= N_COLOURS:
            along, across = _closed(group["theta"], width)
            chart.area(across, along, series)
        if 1 < len(groups) <= N_COLOURS:
            chart.legend.append(name)
        chart.line(width, group["theta"], series, name)
    _list_items(chart, locations.filter(pl.col("b").is_finite()))
    return chart


def convergence(trace: pl.DataFrame) -> Chart:
    steps = trace.filter(pl.col("gap").is_finite() & (pl.col("gap") > 0))
    digits = steps["gap"].log10()
    powers = Axis.around("Deviance still to gain", digits, -6, 0).padded()
    y = Axis(powers.label, powers.low, powers.high, [(power, f"1e{text}") for power, text in powers.ticks])
    passes = Axis.around("Pass", trace["pass"], 0, 6).padded()
    chart = Chart("Convergence", passes, y)
    chart.line(steps["pass"], digits)
    for step, height in zip(steps.iter_rows(named=True), digits, strict=True):
        chart.dots([step["pass"]], [height], hint=f"Pass {step['pass']}: deviance {figure(step['deviance'])}")
    return chart


def intervals(title: str, scale: str, table: pl.DataFrame, digits: int = 3, zero: bool = True) -> Chart:
    """A row each. table: a label, the estimate, and the lower and upper ends of its interval."""
    labels, (estimate, lower, upper) = table.to_series(), table[:, 1:].cast(pl.Float64).to_numpy().T
    margin = (upper - lower) / 2
    x = Axis.around(scale, [0] * zero, estimate, lower, upper).padded()
    chart = Chart(title, x, labelled_rows(labels), height=50 + 22 * table.height)
    if zero:
        chart.rule([0, 0], [chart.y.low, chart.y.high])
    for row, (label, middle, half) in enumerate(zip(labels, estimate, margin, strict=True)):
        hint = f"{label}: {figure(middle, digits)} \N{PLUS-MINUS SIGN} {figure(half, digits)}"
        chart.line([middle - half, middle + half], [row, row])
        chart.dots([middle], [row], hint=hint)
    return chart


def labelled_rows(labels: pl.Series) -> Axis:
    return Axis("", len(labels) - 0.4, -0.6, list(enumerate(_shorten(label, LONGEST_LABEL) for label in labels)))


def caterpillar(title: str, table: pl.DataFrame) -> Chart:
    """Random effects by rank, with their intervals."""
    ranked = table.sort("estimate").with_row_index("rank", offset=1)
    shown = ranked[_thinned(np.arange(len(ranked)), MOST_INTERVALS)]
    label = "Rank" if len(shown) == len(ranked) else f"Rank ({len(shown)} of {len(ranked):,} shown, evenly spaced)"
    y = Axis.around("Effect (logits)", 0, shown["estimate"], shown["lower"], shown["upper"]).padded()
    chart = Chart(title, Axis.around(label, 0, len(ranked), 6).padded(), y, 1110, 320, "wide")
    chart.rule([chart.x.low, chart.x.high], [0, 0])
    for rank, name, estimate, lower, upper in shown.select("rank", "unit", "estimate", "lower", "upper").rows():
        apart = lower is not None and (lower > 0 or upper < 0)
        hint = f"{name or f'Rank {rank}'}: {figure(estimate)} ({figure(lower)} to {figure(upper)})"
        chart.line([rank, rank], [lower, upper], int(apart), hint)
    chart.dots(shown["rank"], shown["estimate"], GREY)
    chart.legend += ["covers 0", "does not"]
    return chart


def _list_items(chart: Chart, locations: pl.DataFrame) -> None:
    """Names the items in each band of the scale; where they are too many for that, bars count them."""
    y, n_rows = chart.y, (chart.bottom - chart.top) // ROW_HEIGHT
    band = ((pl.col("b") - y.low) / (y.high - y.low) * n_rows).floor().clip(0, n_rows - 1)
    bands = locations.sort("b").group_by(band, maintain_order=True).agg("item").rows()
    room = int((chart.right - chart.across(0.05)) / LETTER_WIDTH)
    fullest = max((len(names) for _, names in bands), default=0)
    all_fit = all(len(", ".join(names)) <= room for _, names in bands)
    for row, names in bands:
        middle, half = y.low + (row + 0.5) / n_rows * (y.high - y.low), 0.42 * (y.high - y.low) / n_rows
        if all_fit:
            chart.text(0.05, middle, ", ".join(names))
        else:
            length = 1.7 * len(names) / fullest
            hint = _shorten(", ".join(names), 400)
            chart.area([0, length, length, 0], [middle - half, middle - half, middle + half, middle + half], GREY, hint)
            chart.text(length + 0.03, middle, str(len(names)))


def _closed(along: pl.Series, height: pl.Series) -> tuple[list[float], list[float]]:
    return [along[0], *along, along[-1]], [0, *height, 0]


def _thinned(positions: np.ndarray, most: int) -> np.ndarray:
    """At most so many, evenly spaced, with the first and the last."""
    if len(positions) <= most:
        return positions
    return positions[np.linspace(0, len(positions) - 1, most).round().astype(int)]


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
