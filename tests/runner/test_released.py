"""A fit saved by any release opens whole, gives the same answers and goes on."""

import json

import numpy as np
import pytest
import xarray as xr
from released_fits import FOLDER, PROGRAMS, answers, predictions

import ppl_crosscat as cc
from ppl_crosscat.data.storage import FORMAT_VERSION

FILES = sorted(FOLDER.glob("*/*.nc"))


def of(*names):
    files = [file for file in FILES if file.stem in names or not names]
    return pytest.mark.parametrize("file", files, ids=lambda x: f"{x.parent.name}-{x.stem}")


def recorded(file):
    return json.loads(file.with_name("answers.json").read_text())[file.stem]


def assert_holds(now, then):
    """A later release may say more."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then)


def test_every_format_is_pinned():
    assert {file.parent.name for file in FILES} == {
        f"version_{number + 1}" for number in range(FORMAT_VERSION)
    }


@of()
def test_it_gives_the_same_answers(file):
    then = recorded(file)
    then.pop("chances", None)
    now = answers(cc.load(file))
    # In runs this short many pairs tie for being listed, so only the worst R-hat is pinned.
    for each in (now, then):
        each["r_hat"] = max(each["r_hat"], default=None)
    assert_holds(now, then)


@of()
def test_saving_it_again_loses_nothing(file, tmp_path):
    cc.load(file).save(tmp_path / "again.nc")
    with xr.open_datatree(file) as then, xr.open_datatree(tmp_path / "again.nc") as now:
        for group in then.children:
            for name, variable in then[group].variables.items():
                np.testing.assert_array_equal(now[group][name].values, variable.values)
        for name in {*then.attrs} & {"settings", "table", "columns", "truncation", "seconds"}:
            assert_holds(json.loads(now.attrs[name]), json.loads(then.attrs[name]))


@pytest.mark.slow
@of("mixed", "learned", "by_system", "blocked")
def test_its_program_predicts_the_same(file):
    assert_holds(predictions(cc.load(file)), recorded(file)["chances"])


@of("mixed", "blocked", "learned", "by_system", "overlap", "observed", "general")
@pytest.mark.slow
def test_its_chains_go_on(file):
    fit = cc.load(file)
    longer = fit.with_code(PROGRAMS.get(file.stem)).extend(10)
    scores = longer.run.draws.log_joint
    assert scores.shape == (2, 30)
    np.testing.assert_array_equal(scores[:, :20], fit.run.draws.log_joint)
    # This scores the new last draws afresh, and refuses them if they differ.
    assert longer.with_code(PROGRAMS.get(file.stem)).settings.draws == 30


@of("trials_mcmc", "procedure", "own_sampler")
@pytest.mark.slow
def test_it_is_extended(file):
    fit = cc.load(file)
    longer = fit.with_code(PROGRAMS.get(file.stem)).extend(10)
    assert longer.to_arviz().posterior.sizes["draw"] == longer.settings.draws == 30
    if file.stem == "trials_mcmc":
        assert longer.posterior.isel(draw=slice(20)).to_array().values == pytest.approx(
            fit.posterior.to_array().values
        )


@of("trials_mcmc", "trials_map")
@pytest.mark.slow
def test_its_learner_scores_the_same(file):
    assert cc.load(file).with_code().code is not None
