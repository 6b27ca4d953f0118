"""A simulated census: students in classes in schools of very different sizes, each given one booklet."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq

N_BLOCKS, BLOCK, BLOCKS_EACH = 12, 20, 3
N_ITEMS, N_GIVEN = N_BLOCKS * BLOCK, BLOCKS_EACH * BLOCK
MEAN_SCHOOL, CLASS, CHUNK = 200, 25, 100_000
SD_SCHOOL, SD_CLASS = 0.5, 0.3  # that of the students in a class is 1
MODEL = {"name": "scale", "model": "gpcm", "formula": "~ 0 + item + (1 | id) + (1 | school) + (1 | class)"}


def write_census(folder, n_students):
    """Writes responses.parquet and items.csv. Every fourth item has three scores; with two, the GPCM is the 2PL."""
    rng = np.random.default_rng(1)
    names = [f"i{number:03}" for number in range(N_ITEMS)]
    highest = np.where(np.arange(N_ITEMS) % 4 == 0, 2, 1)
    slope, difficulty = rng.lognormal(0, 0.25, N_ITEMS), rng.normal(0, 0.9, N_ITEMS)
    pl.DataFrame({"item": names, "max_score": highest}).write_csv(folder / "items.csv")
    shares = rng.lognormal(0, 0.9, max(n_students // MEAN_SCHOOL, 2))
    sizes = 1 + rng.multinomial(n_students - len(shares), shares / shares.sum())
    first_student, first_class = np.r_[0, sizes.cumsum()], np.r_[0, (-(-sizes // CLASS)).cumsum()]
    of_school, of_class = rng.normal(0, SD_SCHOOL, len(sizes)), rng.normal(0, SD_CLASS, first_class[-1])
    writer = None
    for start in range(0, n_students, CHUNK):
        ids = np.arange(start, min(start + CHUNK, n_students))
        school = np.searchsorted(first_student, ids, side="right") - 1
        room = first_class[school] + (ids - first_student[school]) // CLASS
        theta = of_school[school] + of_class[room] + rng.normal(size=len(ids))
        columns = {"id": ids, "school": school, "class": room}
        for block in range(N_BLOCKS):
            given = np.flatnonzero((block - ids) % N_BLOCKS < BLOCKS_EACH)
            for item in range(block * BLOCK, (block + 1) * BLOCK):
                scores = np.full(len(ids), np.nan, np.float32)
                scores[given] = _scores(rng, slope[item] * (theta[given] - difficulty[item]), highest[item])
                columns[names[item]] = pl.Series(scores, nan_to_null=True).cast(pl.Int8)
        table = pl.DataFrame(columns).to_arrow()
        writer = writer or pq.ParquetWriter(folder / "responses.parquet", table.schema)
        writer.write_table(table)
    writer.close()


def _scores(rng, logit, highest):
    one, two = (np.exp(logit), 0) if highest == 1 else (np.exp(logit + 0.5), np.exp(2 * logit))
    draw = rng.random(len(logit)) * (1 + one + two)
    return (draw > 1).astype(int) + (draw > 1 + one)
