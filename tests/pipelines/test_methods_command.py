"""The other estimators, from the command line and from a cycle's file."""

import json
from typing import get_args

import polars as pl
import pytest

from command_line import eirm
from datasets import TOENAIL, VERBAL
from eirm_core.model.request.choices import CorrelationName, MethodName
from eirm_core.model.request.methods import METHODS
from eirm_pipelines.commands import fit as command
from eirm_pipelines.errors import ConfigurationError
from eirm_pipelines.settings.config import read_cycle

WIDE = (VERBAL / "responses_wide.csv", "--items", VERBAL / "items.csv")


def test_the_command_offers_every_method():
    assert get_args(command.MethodName) == get_args(MethodName) == tuple(METHODS)
    assert get_args(command.CorrelationName) == get_args(CorrelationName)


def test_a_conditional_fit_scores_everyone_without_a_population(tmp_path):
    assert eirm("fit", *WIDE, "--method", "CML", "--out", tmp_path / "out").returncode == 0
    assert pl.read_csv(tmp_path / "out" / "scores.csv")["theta"].is_finite().sum() == 316


def test_a_marginal_model_has_no_deviance_and_no_scores(tmp_path):
    options = ("--formula", "severe ~ treatment * month", "--method", "gee", "--out", tmp_path / "out")
    done = eirm("fit", TOENAIL / "visits_long.csv", *options)
    assert done.returncode == 0 and "4 parameters, by gee; converged" in done.stdout
    assert json.loads((tmp_path / "out" / "fit.json").read_text())["deviance"] is None
    assert not (tmp_path / "out" / "scores.csv").exists()


def test_spark_is_refused_before_it_starts(tmp_path):
    done = eirm("fit", *WIDE, "--method", "jml", "--engine", "spark", "--out", tmp_path / "out")
    assert done.returncode == 2 and "'jml' runs on one machine only" in done.stderr and not any(tmp_path.iterdir())


def test_a_cycle_takes_a_method(tmp_path):
    path, text = (
        tmp_path / "cycle.yaml",
        "programme: p\ncycle: 1\nresponses: r.csv\nmodels:\n- name: m\n  method: gibbs\n",
    )
    path.write_text(text + "  chains: 2\n  variance_prior: [1, 0.1]\n")
    spec = read_cycle(path).models[0].specification
    assert (spec.method, spec.chains, spec.variance_prior) == ("gibbs", 2, (1, 0.1))
    for more, message in {"  weight: w": "cannot honour `weight`", "engine: spark": "one machine only"}.items():
        path.write_text(text + more)
        with pytest.raises(ConfigurationError, match=message):
            read_cycle(path)
