import stat
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eirm_jobs.spark.cache import ArrayCache


@dataclass
class Counted:
    key: str
    builds: int = 0

    def build(self):
        self.builds += 1
        return {
            "scores/by booklet": np.arange(10_000, dtype=np.int8).reshape(100, 100),
            "empty": np.empty((0, 3)),
            "single": np.array(2.5),
        }


@pytest.fixture(autouse=True)
def executor_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path},{tmp_path / 'other'}")


def test_stored_arrays_look_to_numba_like_fresh_ones():
    cache, source = ArrayCache(10**6), Counted("a")
    fresh, stored = cache.arrays(source, {"a"}), cache.arrays(source, {"a"})
    assert source.builds == 1
    assert list(stored) == list(fresh)
    for name, array in stored.items():
        assert_array_equal(array, fresh[name], strict=True)
        assert type(array) is np.ndarray
        assert array.flags.writeable and array.flags.c_contiguous and array.flags.aligned


def test_writing_to_an_array_leaves_the_stored_one_alone():
    cache, source = ArrayCache(10**6), Counted("a")
    cache.arrays(source, {"a"})
    cache.arrays(source, {"a"})["scores/by booklet"][:] = 0
    assert cache.arrays(source, {"a"})["scores/by booklet"].any()


def test_only_the_owner_can_enter_and_clearing_leaves_nothing(tmp_path):
    cache = ArrayCache(10**6)
    cache.arrays(Counted("a"), {"a"})
    assert stat.S_IMODE(cache.folder.stat().st_mode) == 0o700
    cache.clear()
    assert not list(tmp_path.iterdir())


def test_a_sweep_larger_than_the_cache_keeps_what_fits():
    cache, sources = ArrayCache(25_000), [Counted(key) for key in "abc"]
    for source in sources * 3:
        cache.arrays(source, set("abc"))
    assert [source.builds for source in sources] == [1, 1, 3]


def test_arrays_of_an_earlier_model_make_room():
    cache = ArrayCache(25_000)
    for keys in ("ab", "cd"):
        for key in keys:
            cache.arrays(Counted(key), set(keys))
    assert {entry.name for entry in cache.folder.iterdir()} == {"c", "d"}


def test_a_disk_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path / "gone"))
    assert ArrayCache(10**6).arrays(Counted("a"), {"a"})["single"] == 2.5
