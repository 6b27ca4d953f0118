"""The reference pages are complete, and the manual's links lead somewhere."""

import re
from dataclasses import fields

import pytest
from typer.main import get_command

from datasets import ROOT
from eirm_pipelines.cli import app
from eirm_pipelines.settings.config import Cycle, CycleModel
from eirm_pipelines.settings.settings_file import _sections

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = sorted(DOCS.glob("*.md"))


def prose(page):
    return re.sub("(?s)```.*?```", "", page.read_text("utf-8"))


def commands(group, name):
    for word, command in group.commands.items():
        yield from (
            commands(command, f"{name} {word}") if hasattr(command, "commands") else [(f"{name} {word}", command)]
        )


def test_every_setting_is_listed():
    listed = set(re.findall(r"`(\w+)[`:]", prose(DOCS / "configuration.md")))
    assert {name for _, section in _sections(Cycle, "") for name in section} - listed == set()


def test_every_command_is_listed_with_its_options():
    page = prose(DOCS / "commands.md")
    settings = {f"--{setting.name.replace('_', '-')}" for setting in fields(CycleModel)}
    for name, command in commands(get_command(app), "eirm"):
        (row,) = re.findall(rf"(?m)^\| `{name} .*", page)
        options = {option.replace("--no-", "--") for option in re.findall(r"--[\w-]+", row)}
        own = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert options == (own - settings if name == "eirm fit" else own), name


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in prose(README)] == []


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`\n]*`", "", prose(page))):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], file
