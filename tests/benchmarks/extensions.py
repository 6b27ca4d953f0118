"""MIRID, bundles and one start of a two-class mixture on 200,000 x 24, against a 2PL on the same data."""

import time

import numpy as np
import polars as pl

from eirm_core import Mirid, fit

N = 200_000
MODELS = {
    "2pl": {"model": "2pl"},
    "mirid": {"mirid": Mirid("pair", "mode", "do")},
    "bundles": {"bundles": "pair"},
    "mixed rasch": {"formula": "~ 0 + item:class + (0 + class | id)", "classes": 2, "starts": 1},
}

if __name__ == "__main__":
    rng = np.random.default_rng(2)
    want = rng.normal(size=12)
    easiness = np.append(want, 1.3 * want - 0.7) + (rng.random((N, 1)) < 0.35) * rng.normal(size=24)
    scores = (rng.normal(0, 1.3, (N, 1)) + easiness > rng.logistic(size=(N, 24))).astype(np.int8)
    items = pl.DataFrame(
        {"item": [f"q{k}" for k in range(24)], "pair": np.arange(24) % 12, "mode": np.repeat(["want", "do"], 12)}
    )
    data, seconds = pl.DataFrame(scores, items["item"].to_list()).with_row_index("id"), {}
    for name, settings in MODELS.items():
        fit(data.head(5000), items, **settings)
        start, cpu = time.perf_counter(), time.process_time()
        fitted = fit(data, items, **settings)
        seconds[name], cpu = time.perf_counter() - start, time.process_time() - cpu
        assert fitted.converged
        ratio = seconds[name] / seconds["2pl"]
        print(f"{name}: {seconds[name]:.2f} s ({cpu:.2f} s CPU), {fitted.passes} passes, {ratio:.1f} x 2PL")
