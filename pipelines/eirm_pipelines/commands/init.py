"""`eirm init`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from eirm_pipelines.commands import options

if TYPE_CHECKING:
    from eirm_core.checks.draft import Draft

HEADING = """\
# A draft: review it together with items.csv, then run `eirm check` on this file.
# Paths are relative to this file.
"""
DECISIONS = """\
  # A reviewer's rulings go here, each with its reason:
  # decisions:
  #   - {item: NAME, drop: true, reason: misprint in booklet 2}
  #   - {item: NAME, rekey: C, reason: the key was copied wrongly}
  #   - {item: NAME, collapse: [0, 0, 1], reason: partial credit is hardly used}
"""


def init(
    data: Annotated[str, Argument(help="A response file.")],
    out: Annotated[Path, Option(help="The folder for items.csv and cycle.yaml.")] = Path(),
    key: Annotated[str | None, Option(help="A table of `item` and `key`; its other columns are copied too.")] = None,
    id: Annotated[str | None, Option(help="The column that names a person. Guessed by default.")] = None,
    items: Annotated[
        str | None, Option(help="A pattern for the item columns, such as 'Q*'. Guessed by default.")
    ] = None,
    response: options.Response = None,
    fields: options.Fields = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
) -> None:
    """Draft an item table and a cycle's configuration. They are guessed from a response file and its labels."""
    import shlex

    from eirm_core.checks.answer_key import with_key
    from eirm_core.checks.draft import draft
    from eirm_core.data.files.layout import Layout
    from eirm_core.data.files.problems import counted, listing
    from eirm_core.data.readers.tables import write_csv
    from eirm_jobs.running.drafts import draft_for, publish_new

    drafted = draft(data, id, items, Layout(response=response, fields=fields, sheet=sheet, encoding=encoding))
    table, strays = with_key(drafted.items, key) if key else (drafted.items, [])
    with draft_for(out) as folder:
        write_csv(table, folder / "items.csv")
        (folder / "cycle.yaml").write_text(_configuration(drafted, data, out), encoding="utf-8")
        publish_new(folder, out)
    scaled = int((table["status"] == "scale").sum())
    print(f"Drafted {out / 'items.csv'} with {counted(table.height, 'item')}, {scaled:,} of them to calibrate.")
    print(f"Taken as person columns: {listing(drafted.person_columns, 40)}.")
    if strays:
        print(f"In the key, but not among the items: {listing(strays)}.")
    if "review" in table and (n_doubtful := table["review"].count()):
        print(f"The column `review` has a question about {counted(n_doubtful, 'item')}.")
    print(f"Review both files. Next: eirm check {shlex.quote(str(out / 'cycle.yaml'))}")


def _configuration(drafted: "Draft", data: str, out: Path) -> str:
    from datetime import date
    from textwrap import indent

    import yaml

    from eirm_core.data.files.storage import display

    layout = drafted.layout
    reading = {
        "id": layout.id,
        "response": layout.response,
        "item": layout.response and layout.item,
        "repeats": layout.repeats,
        "booklet": layout.booklet,
        "fields": layout.fields and _seen_from(out, layout.fields),
        "sheet": layout.sheet,
        "encoding": layout.encoding,
    }
    model = {"name": "rasch", "model": "rasch", "weight": drafted.weight, "cluster": list(drafted.cluster)}
    top = {
        "programme": Path(display(data)).name.partition(".")[0] or "programme",
        "cycle": date.today().year,
        "responses": _seen_from(out, data),
        "items": "items.csv",
        "layout": _stated(reading),
    }
    first, models = (yaml.safe_dump(part, sort_keys=False, allow_unicode=True) for part in (top, [_stated(model)]))
    # Indented as in the manual, so that its examples can be pasted below.
    return f"{HEADING}{first}{DECISIONS}\nmodels:\n{indent(models, '  ')}"


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _seen_from(folder: Path, place: str) -> str:
    """Relative if the file is in or beside the folder, so that the two can move together."""
    from eirm_core.data.files.storage import display, local_path

    path, folder = local_path(place), folder.resolve()
    if path is None:
        return display(place)
    path = path.parent.resolve() / path.name
    for base, prefix in ((folder, ""), (folder.parent, "../")):
        if path.is_relative_to(base):
            return prefix + path.relative_to(base).as_posix()
    return str(path)
