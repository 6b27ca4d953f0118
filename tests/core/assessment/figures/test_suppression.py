import numpy as np
import polars as pl
import pytest

from eirm_core import Replication, Tables, tabulate

CENSUS = Replication("census")
ROW = pl.int_range(1500)


def pupils(**columns):
    """1,500 students in 30 schools, boys and girls in turn."""
    y = np.random.default_rng(0).normal(500, 100, 1500)
    return pl.select(id=ROW, school=ROW // 50, sex=ROW % 2, y=pl.Series(y), **columns)


def means(persons, *by, **settings):
    table = tabulate(persons, {"t": ["y"]}, Tables(by=by, percentiles=(), **settings), school="school")
    return table.filter(statistic="mean")


def hidden(table):
    return dict(table.filter("suppressed").select(pl.format("{}={}", "by", "group"), "note").rows())


def chosen(*cases, otherwise):
    value = pl.lit(otherwise)
    for condition, own in reversed(cases):
        value = pl.when(condition).then(pl.lit(own)).otherwise(value)
    return value


def test_a_region_of_three_costs_the_next_smallest_in_every_table():
    region = chosen((ROW < 3, "tiny"), (ROW < 203, "small"), (ROW < 800, "north"), otherwise="south")
    found = hidden(means(pupils(region=region), "sex", "region", "region:sex"))
    few, complement = "fewer than 30 students", "subtraction would give away a group that is too small"
    assert found == {
        **dict.fromkeys(["region=tiny", "region:sex=tiny:0", "region:sex=tiny:1"], few),
        **dict.fromkeys(["region=small", "region:sex=small:0", "region:sex=small:1"], complement),
    }


def test_a_group_of_one_school_is_hidden_with_one_other():
    sector = chosen((ROW // 50 == 10, "private"), (ROW < 400, "church"), otherwise="state")
    found = hidden(means(pupils(sector=sector), "sector"))
    assert list(found) == ["sector=church", "sector=private"]
    assert found["sector=private"] == "fewer than 3 schools"


def test_two_breakdowns_that_differ_by_two_students_are_not_both_shown():
    """Region a is land 0 and two students more. Hiding a alone would leave it as the total less the others."""
    region = chosen((ROW < 502, "a"), (ROW % 3 == 0, "b"), otherwise="c")
    found = hidden(means(pupils(land=(ROW >= 500).cast(int) + (ROW >= 1200), region=region), "land", "region"))
    assert set(found) == {"land=0", "land=2"}


def test_a_few_without_a_value_count_with_the_largest_group():
    persons = pupils(language=chosen((ROW % 500 == 7, None), (ROW % 3 == 0, "b"), otherwise="a"))
    table = means(persons, "language", "sex:language")
    assert not hidden(table)
    row = table.filter(by="language", group="a").row(0, named=True)
    joined = persons.filter(pl.col("language").ne_missing("b"))
    assert (row["n"], row["note"]) == (joined.height, "includes a few students without a value")
    assert row["estimate"] == pytest.approx(joined["y"].mean())
    assert table.filter(by="language", group="b")["note"].item() is None


def test_many_without_a_value_stay_out_of_the_main_figures():
    persons = pupils(region=ROW // 150, language=chosen((ROW % 10 == 7, None), (ROW % 3 == 0, "b"), otherwise="a"))
    table = means(persons, "region", "language", "region:language")
    assert not hidden(table)
    assert (
        table.filter(by="language")["n"].to_list()
        == persons["language"].drop_nulls().value_counts(sort=True)["count"].to_list()
    )


def test_those_without_a_value_can_shield_a_small_group():
    persons = pupils(kind=chosen((ROW % 75 == 0, None), (ROW % 75 == 1, "rare"), (ROW % 3 == 0, "b"), otherwise="a"))
    table = means(persons, "kind")
    assert list(hidden(table)) == ["kind=rare"]
    assert table["note"].count() == 1


def test_a_gap_says_whether_its_group_or_its_reference_is_hidden():
    persons = pupils(kind=chosen((ROW % 75 == 0, "few"), (ROW % 75 == 1, "rare"), otherwise="most"))
    table = tabulate(persons, {"t": ["y"]}, Tables(by="kind", reference={"kind": "few"}), school="school")
    assert table.filter(table="gaps")["group", "note"].rows() == [
        ("most", "the group that it is compared with is suppressed"),
        ("rare", "fewer than 30 students"),
    ]


def drawn(seed):
    """Uneven, partly nested columns with gaps, and some of the breakdowns that they allow."""
    random = np.random.default_rng(seed)
    n = random.integers(150, 500)
    school = np.sort(random.integers(0, random.integers(6, 14), n))
    region = random.choice(3, 14, p=random.dirichlet([1, 1, 1]))[school]
    land = np.where(random.random(n) < random.choice([0, 0.02]), 1, region > 0)
    kind = random.choice(3, n, p=random.dirichlet([6, 3, 0.6]))
    persons = pl.DataFrame({"school": school, "region": region, "land": land, "kind": kind})
    persons = persons.with_columns(pl.when(pl.Series(random.random(n) > random.choice([0, 0.02, 0.1]))).then("kind"))
    terms = np.array(["region", "land", "kind", "region:kind", "land:kind"])
    return persons, tuple(terms[random.permutation(5)[: random.integers(2, 6)]].tolist())


def is_in_span(rows, vectors):
    return np.abs(vectors - vectors @ np.linalg.pinv(rows) @ rows).max(1, initial=0) < 1e-8


def small_sets(sizes, schools, start=0, taken=()):
    """Every set of atoms that has under 30 students or lies in under 3 schools."""
    for atom in range(start, len(sizes)):
        more = [*taken, atom]
        if sizes[more].sum() < 30 or schools[more].any(0).sum() < 3:
            yield more
            yield from small_sets(sizes, schools, atom + 1, more)


def holds_a_secret(rows, sets):
    """Whether some combination of the rows is zero outside a small set. It then has a lower rank without that set."""
    rank = np.linalg.matrix_rank(rows)
    return any(np.linalg.matrix_rank(np.delete(rows, atoms, 1)) < rank for atoms in sets)


@pytest.mark.parametrize("seed", range(20))
def test_no_small_set_follows_from_what_is_shown_and_no_row_is_hidden_in_vain(seed):
    """Each atom's own indicator is tabulated as a domain, which shows from outside whom each published row holds."""
    persons, by = drawn(seed)
    used = sorted({name for term in by for name in term.split(":")})
    atom = persons.select(pl.struct(used).rank("dense") - 1).to_series().to_numpy()
    sizes, schools = np.bincount(atom), np.zeros((atom.max() + 1, 14), bool)
    schools[atom, persons["school"]] = True
    marked = persons.with_columns(pl.Series(f"atom{k}", (atom == k) * 1.0) for k in range(len(sizes)))
    scores = {f"atom{k}": [f"atom{k}"] for k in range(len(sizes))}
    table = tabulate(marked, scores, Tables(by=by, percentiles=(), replication=CENSUS), school="school")
    table = table.filter(statistic="mean")
    held = (table["estimate"] * table["n"]).to_numpy().reshape(len(sizes), -1).T / sizes
    groups = table.filter(domain="atom0")
    shown = held[~groups["suppressed"].to_numpy()].round(9)

    sets = list(small_sets(sizes, schools))
    assert not holds_a_secret(shown, sets)

    first = persons[np.unique(atom, return_index=True)[1]]
    for name, label, note in groups.filter("suppressed")["by", "group", "note"].rows():
        members = first.select(pl.concat_str(name.split(":"), separator=":") == label).to_series().fill_null(False)
        if not note.startswith("subtraction"):
            assert not is_in_span(shown, members.to_numpy()[None] * 1.0).any()
        elif not persons["kind"].has_nulls():
            assert holds_a_secret(np.vstack([shown, members.to_numpy()]), sets)
