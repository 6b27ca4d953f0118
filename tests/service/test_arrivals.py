import os
import shutil
from pathlib import Path

import pytest

from command_line import eirm
from datasets import VERBAL
from eirm_core.errors import DataError
from eirm_jobs.running.faults import Unavailable


@pytest.fixture
def arrivals(service, monkeypatch):
    """The module, with the service's Prefect and an MLflow store of its own."""
    from prefect.settings import temporary_settings

    from eirm_pipelines import arrivals

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(arrivals, "run_if_due", arrivals.run_if_due.with_options(retry_delay_seconds=[0.01]))
    address, login = (service.environment[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"))
    with temporary_settings({"api.url": address, "api.auth_string": login}):
        yield arrivals


def configure(folder, programme, cycle):
    file = folder / f"{programme}-{cycle}.yaml"
    inputs = f"responses: {programme}-{cycle}.csv\nitems: {shutil.copy2(VERBAL / 'items.csv', folder)}"
    file.write_text(f"programme: {programme}\ncycle: {cycle}\n{inputs}\nmodels: [{{name: pcm}}]")
    return deliver(file)


def deliver(file, long_ago=1):
    shutil.copy(VERBAL / "responses_wide.csv", file.with_suffix(".csv"))
    for settled in (file, file.with_suffix(".csv"), file.with_name("items.csv")):
        os.utime(settled, (long_ago if settled.stem == file.stem else 1,) * 2)
    return file


@pytest.mark.slow
def test_a_cycle_runs_once_when_its_files_have_settled_and_again_when_they_change(arrivals, tmp_path):
    def look():
        arrivals.run_arrivals(str(tmp_path))
        return sorted(f"{run.parent.name}/{run.name}" for run in tmp_path.glob("eirm-work/results/maths/*/*"))

    first = configure(tmp_path, "maths", 1)
    first.with_suffix(".csv").touch()
    assert look() == []
    deliver(first)
    assert look() == look() == ["1/run-1"]
    first.with_suffix(".csv").unlink()
    second = configure(tmp_path, "maths", 2)
    assert look() == ["1/run-1", "2/run-1"]
    deliver(second, long_ago=2)
    assert look() == ["1/run-1", "2/run-1", "2/run-2"]


@pytest.mark.slow
def test_outages_are_retried_and_bad_input_only_holds_up_its_own_programme(arrivals, tmp_path, monkeypatch):
    faults, tried = {"maths-9": [DataError("Mend it.")], "reading-1": [Unavailable(), Unavailable()]}, []

    def run_cycle(configuration):
        tried.append(name := Path(configuration).stem)
        if faults.get(name):
            raise faults[name].pop()

    monkeypatch.setattr(arrivals, "run_cycle", run_cycle)
    for programme, cycle in (("maths", 10), ("maths", 9), ("reading", 1)):
        configure(tmp_path, programme, cycle)
    with pytest.raises(arrivals.CyclesFailed, match=r"failed: maths-9\.yaml\.$"):
        arrivals.run_arrivals(str(tmp_path))
    assert tried == ["maths-9", "reading-1", "reading-1", "reading-1"]


@pytest.mark.slow
def test_without_a_pool_the_command_keeps_the_schedule_itself(arrivals, tmp_path, monkeypatch):
    class Clock:
        """Jumps to whatever time is waited for."""

        now = arrivals.time.time()

        def time(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    def run_cycle(_):
        raise SystemExit(0)

    monkeypatch.setattr(arrivals, "time", clock := Clock())
    monkeypatch.setattr(arrivals, "run_cycle", run_cycle)
    done = eirm("schedule", configure(tmp_path, "maths", 1), "--cron", "30 2 * * *", "--timezone", "Asia/Tokyo")
    assert "02:30 JST" in done.stdout
    assert clock.now % 86_400 == pytest.approx(17.5 * 3600)  # Tokyo is nine hours ahead


@pytest.mark.parametrize("options", [("--cron", "daily"), ("--cron", "0 2 30 2 *"), ("--timezone", "Amsterdam")])
def test_a_schedule_that_cannot_be_kept_is_refused(tmp_path, options):
    refused = eirm("schedule", tmp_path, *options)
    assert refused.returncode == 2
    assert f"'{options[1]}'" in refused.stderr
