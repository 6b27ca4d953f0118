"""Tables of item scores by booklet and matching score, for the reference and some focal groups. Each is one pass.

A booklet is a set of items that were given together, so blocks and the paths of a multistage test need no column.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from eirm_core.arrays import summing
from eirm_core.assessment.dif import kernels
from eirm_core.assessment.dif.sample import GroupSample, max_scores
from eirm_core.data.datasets import booklets
from eirm_core.engine import Arrays, Engine

MIN_BOOKLET = 10  # persons; a rarer set of items would give hardly a stratum with both groups
MAX_ENTRIES = 8_000_000  # in one table; the most common booklets come first


@dataclass(frozen=True)
class Matching:
    """
    group_of  : (n_groups + 1,) 0 for the reference, from 1 for the focal groups in hand, else -1
    item_keys : (n_items,) random; 0 for the items that one side never saw
    keys      : (n_booklets,) sorted
    first_row : (n_booklets, n_items) or -1
    """

    group_of: np.ndarray
    item_keys: np.ndarray
    keys: np.ndarray
    first_row: np.ndarray

    def persons(self, arrays: Arrays) -> kernels.Persons:
        group, own = self.group_of[arrays["group"]], _keys(self.item_keys, arrays)
        place = np.searchsorted(self.keys, own).clip(max=len(self.keys) - 1)
        booklet = np.where((self.keys[place] == own) & (group >= 0), place, -1)
        return arrays["offsets"], arrays["item"], arrays["score"], group, booklet, arrays["weight"], self.first_row


@dataclass(frozen=True)
class ScoreStrata:
    """A run is the rows of one item in one booklet. `run`, `score` and `item` describe each row."""

    sample: GroupSample
    matching: Matching
    run: np.ndarray
    score: np.ndarray
    item: np.ndarray

    @classmethod
    def of(cls, sample: GroupSample, focal: np.ndarray, shared: np.ndarray, engine: Engine) -> "ScoreStrata | None":
        """focal: from 0 among the focal groups; shared: (n_items,) seen by both sides. None without booklets."""
        group_of = np.full(len(sample.n) + 1, -1, np.int32)
        group_of[np.append(0, focal + 1)] = np.arange(len(focal) + 1)
        item_keys = booklets.item_keys(len(shared)) * shared
        found = zip(*engine.sweep(partial(_booklets, group_of, item_keys), sample.sources), strict=True)
        every, counts = (np.concatenate(parts) for parts in found)
        keys, which = np.unique(every, return_inverse=True)
        sizes = np.bincount(which, counts, len(keys))
        keys, sizes = keys[sizes >= MIN_BOOKLET], sizes[sizes >= MIN_BOOKLET]
        if not len(keys):
            return None
        holds = engine.total(partial(_contents, item_keys, keys), sample.sources) & shared
        n_scores, by_size = holds @ max_scores(sample.dataset) + 1, np.argsort(-sizes, kind="stable")
        entries = (holds.sum(1) * n_scores)[by_size].cumsum() * len(focal) * 2 * (sample.counts.shape[2] + 1)
        holds[by_size[1:][entries[1:] > MAX_ENTRIES]] = False
        booklet, item = np.nonzero(holds)
        if not len(item):
            return None
        starts, first_row = np.append(0, n_scores[booklet].cumsum()), np.full(holds.shape, -1)
        first_row[holds] = starts[:-1]
        run = np.repeat(np.arange(len(item)), n_scores[booklet])
        matching = Matching(group_of, item_keys, keys, first_row)
        return cls(sample, matching, run, np.arange(len(run)) - starts[run], item[run])

    @cached_property
    def _by_item(self) -> sparse.csc_array:
        return summing(self.item, self.sample.n.shape[1])

    def totals(self, by_row: np.ndarray) -> np.ndarray:
        """(n_focal, n_rows) -> (n_focal, n_items)."""
        return (self._by_item @ by_row.T).T

    def tabulate(self, anchors: np.ndarray, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
        """Weights (n_focal, n_rows, 2, n_categories) and persons (n_focal, n_rows, 2); side 0 is the reference."""
        shape = (len(anchors), len(self.run), 2, self.sample.counts.shape[2] + 1)
        task = partial(_tabulate, self.matching, self._usable(anchors), shape)
        table = engine.total(task, self.sample.sources)
        return table[..., :-1], table[..., -1]

    def cluster_variance(self, anchors: np.ndarray, influence: np.ndarray, engine: Engine) -> np.ndarray:
        """(n_focal, n_items) the sampling variance of the weighted total of `influence`, a table."""
        task = partial(_cluster_variance, self.matching, self._usable(anchors), np.ascontiguousarray(influence))
        return engine.total(task, self.sample.sources)

    def _usable(self, anchors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(anchors & (self.matching.item_keys != 0))


def _keys(item_keys: np.ndarray, arrays: Arrays) -> np.ndarray:
    return booklets.booklet_keys(arrays["offsets"], arrays["item"], item_keys)


def _booklets(group_of: np.ndarray, item_keys: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(_keys(item_keys, arrays)[group_of[arrays["group"]] >= 0], return_counts=True)


def _contents(item_keys: np.ndarray, keys: np.ndarray, arrays: Arrays) -> np.ndarray:
    holds, offsets = np.zeros((len(keys), len(item_keys)), bool), arrays["offsets"]
    _, found, persons = np.intersect1d(keys, _keys(item_keys, arrays), return_indices=True)
    for booklet, person in zip(found, persons, strict=True):
        holds[booklet, arrays["item"][offsets[person] : offsets[person + 1]]] = True
    return holds


def _tabulate(matching: Matching, anchors: np.ndarray, shape: tuple[int, ...], arrays: Arrays) -> np.ndarray:
    kernels.tabulate(matching.persons(arrays), anchors, table := np.zeros(shape))
    return table


def _cluster_variance(matching: Matching, anchors: np.ndarray, influence: np.ndarray, arrays: Arrays) -> np.ndarray:
    out = np.zeros(anchors.shape)
    kernels.cluster_variance(matching.persons(arrays), anchors, influence, arrays["by_cluster"], arrays["cluster"], out)
    return out
