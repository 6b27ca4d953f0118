import json
from dataclasses import fields

import pytest

from eirm_core.data.files.layout import Decision
from eirm_core.data.items.dataset import MissingRules
from eirm_core.model.request.specification import Specification
from eirm_jobs.running.drafts import folder_name
from eirm_pipelines.errors import ConfigurationError
from eirm_pipelines.settings.config import CycleModel, read_cycle

BASE = """\
programme: maths
cycle: 2026
responses: responses.csv
items: items.csv
layout:
  id: student
models:
  - name: main
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "cycle.yaml").write_text(text, encoding)
        return read_cycle(tmp_path / "cycle.yaml")

    return read


def test_a_model_is_a_specification_with_a_name(read):
    settings = """\
    model: 2pl
    formula: ~ 0 + item + ses:mode + (1 | student)
    cluster: [country, school]
    guessing_prior: [2, 8]
    missing: {omitted: left_out}
    nodes: 21
    weight:
"""
    assert read(BASE + settings).models[0].specification == Specification(
        model="2pl",
        formula="~ 0 + item + ses:mode + (1 | student)",
        cluster=("country", "school"),
        guessing_prior=(2.0, 8.0),
        missing=MissingRules(omitted="left_out"),
        nodes=21,
    )
    assert {field.name for field in fields(CycleModel)} > {field.name for field in fields(Specification)}


@pytest.mark.parametrize("text", ["NO", "036", "2026.10", "1e3", "2026-05-01", "true"])
def test_names_stay_as_they_were_typed(read, text):
    cycle = read(BASE.replace("2026", text) + f"    reference: {text}\n")
    assert cycle.cycle == cycle.models[0].reference == text


def test_one_name_stands_for_a_list_of_one(read):
    assert read(BASE + "    cluster: school\n").models[0].cluster == ("school",)


def test_models_can_share_settings(read):
    text = BASE.replace("- name: main", "- &main {name: main, weight: w}\n  - {<<: *main, name: other, model: 2pl}")
    assert [(m.name, m.model, m.weight) for m in read(text).models] == [("main", "rasch", "w"), ("other", "2pl", "w")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors(read, encoding):
    assert read(BASE.replace("maths", "matemática").replace("\n", "\r\n"), encoding).programme == "matemática"


def test_the_layout_takes_all_its_settings(read):
    layout = "  id: student\n  omitted: 09\n  decisions:\n    - {item: M1, drop: yes, reason: misprint}\n"
    cycle = read(BASE.replace("  id: student\n", layout))
    assert cycle.layout.omitted == ("09",)
    assert cycle.layout.decisions == (Decision("M1", "misprint", drop=True),)


def test_paths_are_relative_to_the_file(read, tmp_path):
    layout = "  id: student\n  background: home.csv\n  fields: fields.csv\n  trailing: {order: order.csv}\n"
    cycle = read(BASE.replace("  id: student\n", layout).replace("items.csv", "s3://b/i.csv") + "    anchors: a.csv")
    found = (*cycle.responses, cycle.work, cycle.models[0].anchors, *cycle.layout.background, cycle.layout.fields)
    expected = ("responses.csv", "eirm-work", "a.csv", "home.csv", "fields.csv", "order.csv")
    assert (*found, cycle.layout.trailing.order) == tuple(str(tmp_path / name) for name in expected)
    assert cycle.items == "s3://b/i.csv"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "    wieght: w\n", "line 9: 'wieght' is not a setting. Did you mean 'weight'?"),
        (BASE.replace("programme", "program"), "line 1: 'program' is not a setting. Did you mean 'programme'?"),
        (BASE + "    missing: {omited: wrong}\n", "line 9: 'omited' is not a setting. Did you mean 'omitted'?"),
        (BASE + "weight: w\n", "line 9: 'weight' is not a setting. It belongs under 'models'"),
        (BASE + "    engine: spark\n", "line 9: 'engine' is not a setting. It belongs at the top level."),
        (BASE + "spark: {zzz: 1}\n", "line 9: 'zzz' is not a setting. The settings here are: master, settings."),
        (BASE + "cycle: 2027\n", "line 9: 'cycle' is set twice. Keep one."),
        (BASE + "engine: sprak\n", "line 9: 'engine' cannot be 'sprak'. It should be 'auto', 'local' or 'spark'."),
        (BASE + "    nodes: many\n", "line 9: 'models.nodes' cannot be 'many'. It should be a valid integer"),
        (BASE + "  - model: 2pl\n", "line 9: 'models.name' is missing or empty. Add it."),
        (BASE + "    formula: ~ item + (1 | id\n", "line 8: "),
        (BASE + "    nodes: 0\n", "line 8: `nodes` must be a whole number"),
        (BASE + "  - 2pl\n", "line 9: 'models' needs settings of its own"),
        (BASE + "  - name: Main\n", "The models 'main' and 'Main' would share a folder."),
        (BASE.replace("  - name", "  name"), "line 7: 'models' needs a list."),
        (BASE.replace("\n  - name: main", " []"), "'models' is empty."),
        (BASE + "\tmodel: 2pl\n", "line 9, column 1"),
        (BASE + "work: s3://bucket\n", "'work' must be a folder on this machine."),
        (BASE + "spark: &again {settings: *again}\n", "line 9"),
        ("", "holds no settings"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_gets_the_file_the_line_and_a_remedy(read, text, message):
    with pytest.raises(ConfigurationError, match=r"cycle\.yaml") as refusal:
        read(text)
    assert message in str(refusal.value)
    assert "is missing" in message or "is missing" not in str(refusal.value)


def test_all_mistakes_come_at_once(read):
    with pytest.raises(ConfigurationError, match=r"(?s)line 9: .*'4pl'.*line 10: 'grop'"):
        read(BASE + "    model: 4pl\n    grop: country\n")


def test_the_record_holds_no_credentials(read):
    text = BASE.replace("responses.csv", "s3://key:SECRET@bucket/responses.csv?token=SECRET") + (
        "    anchors: s3://key:SECRET@bucket/anchors.csv\n"
        "spark: {master: 'sc://127.0.0.1/;token=SECRET', settings: {fs.s3a.secret.key: SECRET}}\n"
    )
    record = json.dumps(read(text.replace("  id: student", "  background: s3://key:SECRET@bucket/home.csv")).record())
    assert "SECRET" not in record
    assert "s3://bucket/responses.csv" in record


@pytest.mark.parametrize(
    ("name", "folder"), [("../../up", "up"), ("=<b> 'x'", "b-x"), ("..", "unnamed"), ("数学 2026", "数学-2026")]
)
def test_any_name_gives_a_plain_folder(name, folder):
    assert folder_name(name) == folder
