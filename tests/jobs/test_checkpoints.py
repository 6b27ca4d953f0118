import numpy as np
import pytest
from polars.testing import assert_frame_equal

from eirm_core.data.files.layout import Layout
from eirm_core.data.load import load
from eirm_core.engine import Threads
from eirm_core.model.request.specification import Specification
from eirm_core.results.calibrate import calibrate
from eirm_jobs.running.checkpoints import Checkpointed
from verbal_aggression import ITEMS, SCHOOLS

MODELS = {
    "grid": {"model": "2pl"},
    "schools": {"formula": "~ 0 + item + (1 | id) + (1 | school)"},
    "random items": {"formula": "~ 1 + (1 | id) + (1 | item)"},
    "adaptive": {"nodes": 3},
}


def fitted(folder, settings, killed_after=np.inf):
    def watch(step):
        if step.number > killed_after:
            raise KeyboardInterrupt

    engine, dataset = Checkpointed(Threads(), str(folder)), load(SCHOOLS, ITEMS, Layout())
    return calibrate(dataset, Specification(**settings), engine=engine, progress=watch), engine.n_resumed


@pytest.mark.parametrize("settings", MODELS.values(), ids=MODELS)
def test_a_resumed_fit_is_the_undisturbed_one_to_the_last_bit(tmp_path, settings):
    whole, _ = fitted(tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "killed", settings, killed_after=4)
    n_kept = len(list((tmp_path / "killed").iterdir()))
    resumed, n_resumed = fitted(tmp_path / "killed", settings)
    assert n_resumed == n_kept >= 3
    assert_frame_equal(resumed.parameters, whole.parameters, check_exact=True)


@pytest.mark.parametrize(
    "damage", [lambda file: file.read_bytes()[:500], lambda file: file.with_stem("00001").read_bytes()]
)
def test_a_wrong_checkpoint_is_computed_again_with_all_after_it(tmp_path, damage):
    whole, _ = fitted(tmp_path, MODELS["grid"])
    (tmp_path / "00003.npz").write_bytes(damage(tmp_path / "00003.npz"))
    resumed, n_resumed = fitted(tmp_path, MODELS["grid"])
    assert n_resumed == 2
    assert_frame_equal(resumed.parameters, whole.parameters, check_exact=True)
