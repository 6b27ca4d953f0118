import re

import polars as pl
import pytest

from datasets import ROOT
from eirm_pipelines.settings.config import read_cycle
from programme import three_cycles


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["linking.md", "scores.md", "publishing.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for year, (responses, items) in zip((2023, 2026), three_cycles(1, 400), strict=False):
        responses.write_csv(f"responses-{year}.csv")
        items.write_csv(f"items-{year}.csv")
    names = {"students": responses.with_columns(pl.col("truth").alias(f"pv{k}") for k in (1, 2, 3))}
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        exec(block, names)


def test_the_example_section_and_an_empty_one_are_understood(tmp_path):
    def read(section):
        (tmp_path / "cycle.yaml").write_text(
            f"programme: p\ncycle: 1\nresponses: r\nmodels: [{{name: scale}}]\n{section}"
        )
        return read_cycle(tmp_path / "cycle.yaml").publication

    assert read(blocks("publishing.md", "yaml")[0]).tables.by == ("sex", "region", "region:sex")
    assert read("publication: {}").link.method == "fixed"
    assert (
        read("publication: {scale: {constants: {overall: {intercept: 500, slope: 90}}}}")
        .scale.constants["overall"]
        .slope
        == 90
    )
