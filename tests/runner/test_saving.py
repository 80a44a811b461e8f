"""Saved fits, and ArviZ's view of a fit."""

import warnings
from dataclasses import asdict, replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from released_fits import FOLDER

import ppl_crosscat as cc


@pytest.mark.parametrize("kind", ["sampled", "enumerated"])
def test_a_fit_comes_back_whole(request, tmp_path, kind):
    fit = request.getfixturevalue(kind)
    fit.save(tmp_path / "fit.nc")
    back = cc.load(tmp_path / "fit.nc")
    for name in ("settings", "truncation", "seconds", "best", "log_evidence"):
        assert getattr(back, name) == getattr(fit, name)
    for name in ("table", "run"):
        np.testing.assert_equal(asdict(getattr(back, name)), asdict(getattr(fit, name)))
    np.testing.assert_equal(back.libraries, fit.libraries)
    assert back.top_sorts(20, "legs") == fit.top_sorts(20, "legs")
    pd.testing.assert_frame_equal(back.same_system(), fit.same_system())
    assert cc.describe_diagnostics(back) == cc.describe_diagnostics(fit)
    opened = az.from_netcdf(tmp_path / "fit.nc")
    np.testing.assert_array_equal(opened.posterior["log_joint"], fit.run.draws.log_joint)


def test_odd_names_and_missing_cells_survive(tmp_path):
    table = cc.Table([[1, np.nan], [0, 1]], ("NA", "猫\n/"), ("1", "=A1 \x1b[2J"))
    cc.fit(table, method="exact", draws=5).save(tmp_path / "fit.nc")
    back = cc.load(tmp_path / "fit.nc")
    np.testing.assert_equal(asdict(back.table), asdict(table))
    assert "\x1b" not in cc.describe(back)


def test_a_loaded_fit_extends_as_the_original_does(sampled, tmp_path):
    sampled.save(tmp_path / "fit.nc")
    again, direct = cc.load(tmp_path / "fit.nc").extend(30), sampled.extend(30)
    np.testing.assert_equal(asdict(again.run), asdict(direct.run))


def test_a_users_program_must_be_given_again_and_be_the_same(tmp_path):
    def crosscat(table):
        cc.crosscat(table, alpha=0.7)

    cc.fit("bugs_3_2", crosscat, draws=20).save(tmp_path / "fit.nc")
    fit = cc.load(tmp_path / "fit.nc")
    with pytest.raises(cc.InputError, match="Pass the program 'crosscat' again"):
        fit.extend()
    with pytest.raises(cc.InputError, match="not the model that made the fit"):
        fit.with_code(cc.crosscat)
    assert fit.with_code(crosscat).extend().settings.draws == 40


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "not a fit"),
        ({"ppl_crosscat_format": 99}, "version 99"),
        ({"ppl_crosscat_format": 1}, "damaged"),
    ],
)
def test_other_netcdf_files_are_refused(tmp_path, attributes, message):
    xr.Dataset(attrs=attributes).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(cc.InputError, match=message):
        cc.load(tmp_path / "other.nc")


def test_a_cut_off_file_is_refused(sampled, tmp_path):
    path = tmp_path / "fit.nc"
    sampled.save(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(cc.InputError, match="damaged"):
        cc.load(path)


@pytest.mark.parametrize("model", ["crosscat", "single_system", "independent"])
def test_arviz_summarises_and_plots(model):
    fit = cc.fit("bugs_3_2", model, draws=200)
    data = fit.to_arviz(feature_pairs=iter([("tail", "legs")]), object_pairs=[("bug1", "bug2")])
    with warnings.catch_warnings():
        # ArviZ divides by the variance of quantities that a model holds constant.
        warnings.simplefilter("error" if model == "crosscat" else "ignore")
        warnings.simplefilter("ignore", DeprecationWarning)
        summary = az.summary(data, round_to=6)
        az.plot_trace(data)
    assert plt.gcf().axes
    plt.close("all")
    means = summary["mean"].astype(float)
    assert means["same_system[tail, legs]"] == pytest.approx(
        fit.same_system().loc["tail", "legs"], abs=1e-5
    )
    assert means["same_category[bug1, bug2]"] == pytest.approx(
        fit.same_category().loc["bug1", "bug2"], abs=1e-5
    )


@pytest.mark.parametrize("name", ["{}", "{}:crosscat"])
def test_a_saved_fit_cannot_name_a_file_to_run(enumerated, tmp_path, name):
    script, mark = tmp_path / "script.py", tmp_path / "ran"
    script.write_text(f"open({str(mark)!r}, 'w').close()\nfrom ppl_crosscat import crosscat\n")
    settings = replace(enumerated.settings, model=name.format(script))
    replace(enumerated, settings=settings).save(tmp_path / "fit.nc")
    if name == "{}":
        with pytest.raises(cc.InputError, match="Pass the program"):
            cc.surprises(cc.load(tmp_path / "fit.nc"))
    else:
        assert len(cc.surprises(cc.load(tmp_path / "fit.nc"))) == 20
    cc.write_report(cc.load(tmp_path / "fit.nc"), tmp_path / "fit.html")
    assert not mark.exists()


def test_a_saved_fit_to_trials_cannot_name_a_file_to_run():
    fit = cc.load(FOLDER / "version_1/trials_map.nc")
    with pytest.raises(cc.InputError, match="Pass the program"):
        replace(fit, settings=replace(fit.settings, model="models/typical_size.py")).with_code()
