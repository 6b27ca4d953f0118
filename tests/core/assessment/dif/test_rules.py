from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from eirm_core import DifRules, InputError
from eirm_core.assessment.dif.purification import purify, unflagged
from eirm_core.assessment.dif.rules import class_names, q_values


def test_q_values_are_those_of_benjamini_and_hochberg():
    p = np.random.default_rng(0).uniform(size=(3, 9)) ** 3
    p[1, 4] = np.nan
    q = q_values(p)
    assert np.isnan(q[1, 4])
    assert q[~np.isnan(p)] == pytest.approx(false_discovery_control(p[~np.isnan(p)]))


def test_ets_classes_need_both_size_and_significance():
    delta = np.array([0.9, -2.0, -1.2, 1.6, 1.6, np.nan])
    se = np.array([0.01, 1.5, 0.1, 0.5, 0.1, 0.1])
    p = np.array([0, 0.18, 0, 0.001, 0, 0])
    assert class_names(DifRules().delta_class(delta, se, p), delta) == ["A", "A", "B-", "B+", "C+", "not estimable"]


@pytest.mark.parametrize("setting", [{"level": 5}, {"delta": (1.5, 1)}, {"flag_class": "A"}, {"min_anchors": 0}])
def test_a_bad_threshold_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        DifRules(**setting)


def following(*sets):
    """A test that proposes each set of anchors after the one before it."""
    arrays = [np.array([[digit == "1" for digit in text]]) for text in sets]
    successor = {a.tobytes(): b for a, b in pairwise(arrays)}
    return (lambda anchors: (successor.get(anchors.tobytes(), anchors), anchors)), arrays[0]


@pytest.mark.parametrize(
    ("sets", "cap", "ending", "kept"),
    [
        (("1111", "0111", "0011"), 10, "settled", [0, 0, 1, 1]),
        (("1111", "0111", "0011"), 1, "cap", [0, 1, 1, 1]),
        (("1111", "0111", "1101", "0111"), 10, "cycle", [0, 1, 0, 1]),
    ],
)
def test_how_purification_ends(sets, cap, ending, kept):
    purified = purify(*following(*sets), cap)
    assert (purified.ending, purified.anchors.tolist(), purified.found.tolist()) == (ending, [kept], [kept])


def test_some_anchors_always_remain():
    flagged, size = np.array([[1, 1, 1, 0, 0]], bool), np.array([[0.9, -0.5, 0.7, 0.1, np.nan]])
    assert unflagged(flagged, size, 2).tolist() == [[False, True, False, True, True]]
