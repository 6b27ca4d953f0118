import numpy as np
import pytest

SIGNS = {-2: "o", -3: "x", -4: "r"}


@pytest.fixture(scope="session")
def sheet():
    """Each person's outcomes as one string: a score, o(mitted), x (invalid), (not) r(eached), or . if not given."""

    def written(dataset):
        persons = {}
        for partition in dataset.partitions:
            given = partition.given()
            for person, id in enumerate(partition.persons([dataset.id]).to_series()):
                row = np.full(dataset.items.height, ".", dtype=object)
                own = slice(*given.offsets[person : person + 2])
                row[given.item[own]] = [SIGNS.get(outcome, str(outcome)) for outcome in given.outcome[own].tolist()]
                persons[id] = "".join(row)
        return persons

    return written
