"""Whether a bank is good enough to be approved."""

from collections.abc import Iterator

import polars as pl

from eirm_jobs.publication.settings import Gates

AT_LEAST = ("reliability", "students")
SCHEMA = {"gate": pl.String, "of": pl.String, "value": pl.Float64, "limit": pl.String, "passed": pl.Boolean}


def judge(gates: Gates, converged: dict[str, bool], measures: pl.DataFrame) -> pl.DataFrame:
    """measures: a row for each domain and a column for each gate. A link's gates do not apply where there is none."""
    rows = [("convergence", name, None, None, done) for name, done in converged.items()]
    return pl.DataFrame([*rows, *_limits(gates, measures)], SCHEMA, orient="row")


def _limits(gates: Gates, measures: pl.DataFrame) -> Iterator[tuple[str, str, float | None, str, bool]]:
    for gate, limit in vars(gates).items():
        for domain, value, is_linked in measures["domain", gate, "linked"].rows():
            if limit is None or (gate in ("released_share", "link_error") and not is_linked):
                continue
            passed = value is not None and (value >= limit if gate in AT_LEAST else value <= limit)
            yield gate, domain, value, f"at {'least' if gate in AT_LEAST else 'most'} {limit:.4g}", passed
