import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from command_line import EIRM
from datasets import VERBAL
from eirm_core.engine import Threads
from eirm_core.errors import DataError, InputError
from spark_cluster import connect_server, require_spark, shared_session


@pytest.fixture
def engine():
    session = shared_session()
    from eirm_jobs.spark.engine import Spark

    return Spark(session)


def test_results_come_in_the_order_of_the_pieces(engine):
    assert list(engine.map(lambda n: n * n, range(23))) == [n * n for n in range(23)]
    assert list(engine.map(str, [])) == []


def test_there_is_one_task_for_each_core_and_it_uses_one_thread(engine):
    def whereabouts(_):
        from pyspark import TaskContext

        return TaskContext.get().taskAttemptId(), os.getpid(), max(pool["num_threads"] for pool in threadpool_info())

    tasks, processes, threads = map(set, zip(*engine.map(whereabouts, range(9)), strict=True))
    assert len(tasks) == 2
    assert os.getpid() not in processes
    assert threads == {1}


def test_the_first_mistake_in_the_input_arrives_as_it_was_raised(engine):
    def refuse_large(n):
        if n >= 3:
            raise DataError(f"Row {n} is wrong. Mend it.")

    with pytest.raises(DataError, match=r"^Row 3 is wrong\. Mend it\.$"):
        list(engine.map(refuse_large, range(8)))


def test_sweeps_build_arrays_once_on_each_executor_and_leave_nothing_behind(engine, tmp_path):
    def source(n):
        def build():
            with (tmp_path / str(n)).open("a") as record:
                print(os.environ["SPARK_LOCAL_DIRS"], file=record)
            return {"values": np.full(10, n)}

        return SimpleNamespace(key=f"{n:x}", build=build)

    with engine:
        for power in (1, 2, 3):
            sums = engine.sweep(lambda arrays, k=power: (arrays["values"] ** k).sum(), [source(n) for n in range(4)])
            assert list(sums) == [10 * n**power for n in range(4)]
        builders = [record.read_text().split() for record in tmp_path.iterdir()]
        assert all(len(executors) == len(set(executors)) for executors in builders)
        assert list(Path(builders[0][0]).glob("eirm-*"))
    assert not [left for executors in builders for disk in executors for left in Path(disk).glob("eirm-*")]


def test_large_results_arrive_in_order_over_several_jobs():
    session = shared_session()
    from eirm_jobs.spark.engine import Spark

    def large(n):
        from pyspark import TaskContext

        return n, TaskContext.get().stageId(), bytes(1000)

    numbers, jobs, _ = zip(*Spark(session, job_bytes=3000).map(large, range(11)), strict=True)
    assert (numbers, len(set(jobs))) == (tuple(range(11)), 3)


def test_totals_equal_those_of_threads_and_each_source_stays_with_its_executor(engine):
    values = np.random.default_rng(0).lognormal(0, 5, (11, 100))
    sources = [SimpleNamespace(key=f"{n:x}", build=lambda row=row: {"x": row}) for n, row in enumerate(values)]
    with engine:
        total = engine.total(lambda arrays: arrays["x"], sources)
        places = {tuple(engine.sweep(lambda _: os.environ["SPARK_LOCAL_DIRS"], sources)) for _ in range(6)}
    assert (total == Threads().total(lambda arrays: arrays["x"], sources)).all()
    assert len(places) == 1


@pytest.mark.slow
def test_an_interruption_cancels_the_job_and_stays_an_interruption(engine, tmp_path):
    driver = os.getpid()

    def interrupt_and_hang(_):
        os.kill(driver, signal.SIGUSR1)
        time.sleep(120)
        (tmp_path / "finished").touch()

    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(engine.map(interrupt_and_hang, [0]))
    signal.signal(signal.SIGUSR1, earlier)
    assert list(engine.map(str, [1, 2])) == ["1", "2"]
    assert not (tmp_path / "finished").exists()


def test_a_very_large_school_gets_a_task_to_itself():
    require_spark()
    from eirm_jobs.spark.engine import balanced

    sources = [SimpleNamespace(partition=SimpleNamespace(n_persons=n)) for n in (50, 10, 10, 10, 10, 10)]
    assert [[position for position, _ in share] for share in balanced(sources, 2)] == [[0], [1, 2, 3, 4, 5]]


def test_another_version_on_the_executors_is_refused(engine, monkeypatch):
    monkeypatch.setattr("eirm_jobs.spark.engine.installed_version", lambda: "99.0")
    with pytest.raises(InputError, match=r"driver runs eirm 99\.0, but a Spark executor has"):
        list(engine.map(str, [1]))


CONNECT_CLIENT = """
import sys
from pathlib import Path
from types import SimpleNamespace
import numpy as np
from eirm_jobs.engines import SparkOptions, open_engine

sources = [SimpleNamespace(key=str(n), build=lambda n=n: {"x": np.arange(n)}) for n in range(5)]
with open_engine("auto", SparkOptions(sys.argv[1]), Path("unused.log")) as engine:
    print(*engine.sweep(lambda arrays: arrays["x"].sum(), sources))
"""


@pytest.mark.slow
def test_the_same_engine_runs_quietly_over_spark_connect(tmp_path):
    with connect_server(tmp_path) as address:
        done = subprocess.run([sys.executable, "-c", CONNECT_CLIENT, address], capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("0 0 1 3 6\n", "")
        assert list(tmp_path.rglob("blockmgr-*"))
        assert not list(tmp_path.rglob("eirm-*"))


@pytest.mark.slow
@pytest.mark.parametrize("master", ["sprak", "local[x]"])
def test_a_master_that_spark_refuses_is_a_mistake_in_the_input(tmp_path, master):
    require_spark()
    command = [EIRM, "fit", VERBAL / "responses_wide.csv", "--master", master, "--out", tmp_path / "out"]
    refused = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"})
    assert refused.returncode == 2
    assert "Spark did not start" in refused.stderr and "Master" in refused.stderr
    assert not list(tmp_path.iterdir())
