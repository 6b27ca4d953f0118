"""The manual's examples run as they are written."""

import re
import shutil

import pytest

from datasets import ROOT


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def is_self_contained(page):
    """Other pages read files that only their reader has."""
    return any("tests/data/" in example for example in examples(page)[:1])


PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if is_self_contained(page)]


def test_the_pages_are_found():
    assert {"for-r-users.md", "results.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "data", tmp_path / "tests" / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
