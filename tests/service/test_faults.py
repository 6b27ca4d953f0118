"""Each fault ends with the results of an undisturbed run, to the last digit, or with a clear error."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from census_data import MODEL
from command_line import EIRM, snapshot
from datasets import ROOT

pytestmark = pytest.mark.slow

COMPLETED, FAILED = ("FINISHED", "COMPLETED"), ("FAILED", "FAILED")
ANOTHER_MODEL = {"models": [MODEL | {"max_passes": 400}]}  # to be fitted afresh, with the same result


def test_an_executor_is_killed_in_mid_pass_under_spark_submit(cycle, service, undisturbed):
    cycle.configured(datasets=f"s3://eirm/{cycle.programme}")
    options = ["--master", service.master, "--conf", "spark.scheduler.minRegisteredResourcesRatio=1"]
    options += ["--total-executor-cores", "2", ROOT / "infra" / "submit.py", "run", cycle.file]
    driver = cycle.start(EIRM.with_name("spark-submit"), *options, PATH=f"{EIRM.parent}:{os.environ['PATH']}")
    cycle.wait_for_pass(3, driver)
    executor, _ = service.executors()
    family = [executor, *executor.children(recursive=True)]
    executor.suspend()  # The pass cannot end without it.
    time.sleep(3)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    done = cycle.finish(driver)
    assert done.returncode == 0, done.stdout
    assert "Lost executor" in done.stderr and re.search(r"Starting task \d\.1 ", done.stderr)  # a second attempt
    assert cycle.estimates() == undisturbed


def test_a_cancelled_run_and_then_a_killed_one_are_marked_and_resumed(cycle, undisturbed):
    cycle.configured()
    for number, blow in ((2, signal.SIGTERM), (6, signal.SIGKILL)):
        driver = cycle.start()
        cycle.wait_for_pass(number, driver)
        driver.send_signal(blow)
        assert cycle.finish(driver).returncode != 0
        assert not cycle.results.exists()
    assert cycle.endings() == [("KILLED", "CRASHED"), ("RUNNING", "RUNNING")]
    n_kept = len(list(cycle.work.glob("steps/*-passes/*.npz")))
    done = cycle.run()
    assert f"not repeated: {n_kept} passes of scale" in done.stdout, done.stderr
    assert cycle.estimates() == undisturbed
    assert cycle.endings() == [("KILLED", "CRASHED"), ("KILLED", "CRASHED"), COMPLETED]
    assert not [*cycle.work.rglob(".eirm-draft-*"), *cycle.work.rglob("*-passes")]


def test_two_runs_of_one_cycle_take_turns(cycle, undisturbed):
    first = cycle.configured().start()
    cycle.wait_for_pass(1, first)
    first.send_signal(signal.SIGSTOP)
    second = cycle.start()
    cycle.wait_until(lambda: "Waiting for another run" in (cycle.folder / "1.err").read_text(), second)
    first.send_signal(signal.SIGCONT)
    assert [cycle.finish(run).returncode for run in (first, second)] == [0, 0]
    assert cycle.estimates(1) == cycle.estimates(2) == undisturbed


def test_mlflow_stops_during_a_fit(cycle, service, undisturbed):
    driver = cycle.configured().start()
    cycle.wait_for_pass(1, driver)
    driver.send_signal(signal.SIGSTOP)
    try:
        service.stop(["mlflow"])
        driver.send_signal(signal.SIGCONT)
        done = cycle.finish(driver)
    finally:
        service.start(["mlflow"])
    assert done.returncode == 4
    assert done.stderr.startswith("Error: MLflow does not answer")
    assert cycle.estimates() == undisturbed
    assert "not repeated: calibrate scale" in cycle.run().stdout
    assert cycle.endings() == [FAILED, COMPLETED]
    assert cycle.tracked("scale")[0]["converged"] == 1


def test_a_truncated_partition_is_named(cycle, undisturbed):
    assert cycle.configured().run().returncode == 0
    before = snapshot(cycle.results)
    (partition,) = cycle.work.glob("datasets/*/*/responses/00001.parquet")
    os.truncate(partition, partition.stat().st_size // 2)
    done = cycle.configured(**ANOTHER_MODEL).run()
    assert done.returncode == 2
    assert str(partition) in done.stderr and "cut short" in done.stderr and "Delete" in done.stderr
    assert snapshot(cycle.results) == before
    shutil.rmtree(partition.parents[2])
    assert cycle.run().returncode == 0
    assert cycle.estimates(2) == undisturbed


@pytest.fixture
def small_disk(cycle):
    cycle.work.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", cycle.work]).returncode:
        pytest.skip("Mounting a small disk needs root")
    yield cycle.work
    subprocess.run(["umount", "--lazy", cycle.work], check=True)


def test_the_output_disk_fills_during_a_fit(cycle, small_disk, undisturbed):
    assert cycle.configured().run().returncode == 0
    before = snapshot(cycle.results)
    with (small_disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(small_disk).free - 2**20)
    done = cycle.configured(**ANOTHER_MODEL).run()
    assert done.returncode == 4
    assert done.stderr.startswith("Error: The disk is full")
    assert snapshot(cycle.results) == before
    (small_disk / "filler").unlink()
    assert "passes of scale" in cycle.run().stdout
    assert cycle.estimates(2) == undisturbed
    assert cycle.endings() == [COMPLETED, FAILED, COMPLETED]
