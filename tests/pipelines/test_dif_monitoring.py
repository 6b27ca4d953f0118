"""DIF across cycles: the record in MLflow, the alerts, and the dashboard in a browser."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import get_args

import polars as pl
import pytest

from command_line import EIRM, eirm
from cycle_runs import local_servers, tracked
from dif_samples import simulate
from eirm_core import load_dif, scan_dif
from eirm_core.assessment.dif.history import summary
from eirm_core.plots.dif import dif_page
from eirm_pipelines.records.dif import in_order
from eirm_pipelines.settings.dif import Alert, Figure
from eirm_pipelines.steps import alerts


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    with local_servers(folder):
        yield folder


@pytest.fixture
def webhook():
    """Its address, and what it received. The path /moved answers with a redirection."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(307 if self.path == "/moved" else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


@pytest.fixture
def page():
    """Chromium, which can reach nothing but this machine."""
    if not (chromium := shutil.which("chromium")) and os.environ.get("CI") != "true":
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        isolated = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[isolated])
        yield browser.new_page(viewport={"width": 1600, "height": 1100})
        browser.close()


def test_cycles_go_by_their_numbers_where_that_is_all_that_differs():
    assert in_order(["2025", "2023", "2024", "2025"]) == ["2023", "2024", "2025"]
    assert in_order(["wave 10", "wave 9"]) == ["wave 9", "wave 10"]
    assert in_order(["spring 2025", "autumn 2025"]) == ["spring 2025", "autumn 2025"]


def test_an_alert_can_watch_every_figure():
    scan = scan_dif(*simulate(1, n=1000, n_items=5), group="group")
    assert set(summary({"1": scan}, "1")) == set(get_args(Figure))


def test_a_webhook_is_called_at_its_own_address_only(webhook):
    address, received = webhook
    rules = [Alert(when="new", above=2, webhook=f"{address}/moved"), Alert(when="flagged", above=3, webhook=address)]
    (fired,) = alerts.fired(rules, {"new": 3, "flagged": 3})
    assert alerts.notify(fired, {"cycle": "1"}) == "HTTP 307"
    assert [(path, message["value"]) for path, message in received] == [("/moved", 3)]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{groups: group, alerts: [{when: nwe}]}", "line 5"),
        ("{groups: group, references: {sex: f}}", "'sex'"),
        ("{groups: group, rules: {level: 5}}", "between 0 and 1"),
        ("{groups: group, alerts: [{when: new, webhook: '${EIRM_UNSET_HOOK}'}]}", "environment variable"),
    ],
)
def test_a_mistake_in_the_settings_starts_nothing(tmp_path, section, message):
    text = f"programme: p\ncycle: 1\nresponses: cycle.yaml\nmodels: [{{name: m}}]\ndif: {section}"
    (tmp_path / "cycle.yaml").write_text(text)
    refused = eirm("run", tmp_path / "cycle.yaml")
    assert (refused.returncode, message in refused.stderr) == (2, True), refused.stderr
    assert not (tmp_path / "eirm-work").exists()


@pytest.mark.slow
def test_alerts_tag_the_run_call_the_webhook_and_fail_the_cycle(home, webhook, monkeypatch):
    address, received = webhook
    monkeypatch.setenv("HOOK", f"{address}/secret-token")

    def run(cycle, shares, shift):
        data, items = simulate(1, n=4000 + cycle, shares=shares, shift=shift, schools=100)
        data.with_columns(id=pl.format("pupil-{}", "id")).write_csv(home / f"{cycle}.csv")
        items.write_csv(home / "own-items.csv")
        (home / "own.yaml").write_text(
            f"programme: alerts\ncycle: {cycle}\nresponses: {cycle}.csv\nitems: own-items.csv\n"
            "models: [{name: m, weight: w, cluster: school}]\n"
            "dif: {groups: group, alerts: [{when: new, fail: true, webhook: '${HOOK}'}]}"
        )
        return eirm("run", home / "own.yaml")

    assert run(1, [0.7, 0.3], {}).returncode == 0
    assert not received
    failed = run(2, [0.3, 0.7], {("foc", 4): 0.7, ("ref", 4): -0.7})
    assert (failed.returncode, "DIF alert" in failed.stderr) == (3, True)
    assert [(path, message["cycle"]) for path, message in received] == [("/secret-token", "2")]
    runs = tracked(home, "alerts")[1]
    assert (runs["2"].info.status, float(runs["2"].data.tags["dif.alert.new"])) == ("FAILED", received[0][1]["value"])
    assert "dif.alert.new" not in runs["1"].data.tags
    assert runs["2"].data.params["dif.rules.delta"] == "1.0, 1.5"

    scan = load_dif(home / "eirm-work" / "results" / "alerts" / "2" / "run-1" / "dif")
    assert scan.flagged.filter(variable="group").select("item", "group").rows() == [("Q04", "foc")], "same reference"
    assert (scan.settings["weight"], scan.settings["cluster"]) == ("w", ["school"])
    for file in [home / "eirm-work" / "mlflow.db", *(home / "eirm-work" / "artifacts").rglob("*.*")]:
        assert b"secret-token" not in file.read_bytes() and b"pupil-" not in file.read_bytes(), file

    shutil.rmtree(home / "eirm-work" / "datasets")
    later = run(3, [0.3, 0.7], {("foc", 4): 0.7, ("ref", 4): -0.7})
    assert (later.returncode, "drift: not estimable against 1" in later.stdout) == (0, True)
    assert tracked(home, "alerts")[1]["3"].data.metrics["dif/persistent"] == 1


@pytest.mark.slow
def test_a_browser_finds_the_planted_dif_and_drift_on_the_dashboard(home, page):
    from playwright.sync_api import expect

    eirm("simulate", home)
    done = eirm("run", home / "cycle-2024.yaml", home / "cycle-2025.yaml", home / "cycle.yaml")
    assert done.returncode == 0, done.stderr
    client, runs = tracked(home, "demonstration")
    points = [client.get_metric_history(runs[year].info.run_id, "dif/drifting_items")[0] for year in ("2025", "2026")]
    assert [(point.step, point.value) for point in points] == [(2025, 0), (2026, 1)]

    command = [EIRM, "dashboard", home / "cycle.yaml", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dashboard:
        try:
            page.goto(dashboard.stdout.readline().removeprefix("Dashboard: ").strip())
            frame = page.frame_locator("iframe")
            rows = frame.locator("#flags tbody tr")
            rows.first.wait_for(timeout=60_000)

            def flags():
                return [tuple(row.split("\t")[:3]) for row in rows.all_inner_texts()]

            assert set(flags()) == {
                ("new", "M08", "language: minority"),
                ("new", "M11", "drift: since the first cycle"),
                ("new", "M11", "drift: since the last cycle"),
                *(("persistent", item, "gender: boy") for item in ("M03", "M13", "M23", "M33")),
                ("resolved", "M06", "language: minority"),
            }
            frame.get_by_role("button", name="Item", exact=True).click()
            assert [item for _, item, _ in flags()] == sorted(item for _, item, _ in flags())

            frame.locator('#map td[title^="M06, language: minority"]').click()
            expect(frame.locator("#detail h2")).to_have_text("M06, language: minority")
            expect(frame.locator("#history .interval")).to_have_count(3)
            expect(frame.locator("#history .interval.flag")).to_have_count(2)
            expect(frame.locator("#curves .line")).to_have_count(2)
            expect(frame.locator('#map td.unknown[title*="fewer than 200 persons"]')).to_have_count(40)
            expect(frame.locator("#groups")).to_contain_text("language: (no value)")
            expect(frame.locator("#facets tbody tr").first).to_contain_text("context[sport]")

            frame.get_by_role("button", name="2024").click()
            assert {status for status, _, _ in flags()} == {"new"}
            assert ("new", "M06", "language: minority") in flags()
        finally:
            dashboard.terminate()


@pytest.mark.slow
def test_names_stay_text_in_the_browser(page):
    group = '</script><img src=x onerror="document.title=1">'
    data, items = simulate(1, groups=("ref", group), shift={(group, 0): 1.2})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.set_content(dif_page("<i>title", {"1": scan_dif(data, items, group="group", reference="ref")}))
    for measure in ("Mantel-Haenszel", "RMSD"):
        page.get_by_role("button", name=measure).click()
    assert page.inner_text("#detail h2") == f"Q00, group: {group}"
    assert (page.title(), page.locator("img").count(), faults) == ("<i>title", 0, [])
