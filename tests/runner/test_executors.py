"""Results must not depend on where they ran."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from folders import ROOT
from numpy.testing import assert_equal

import ppl_crosscat as cc
from ppl_crosscat.cli import support
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.models.lookup import find_model
from ppl_crosscat.runner import executors as remote
from ppl_crosscat.runner.executors import run_all
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.workflow.samplers import table_sampler

MODELS = ROOT / "models"
SHORT = {"warmup": 100, "draws": 20, "chains": 3}


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.mark.parametrize("moves", [None, cc.BLOCKED_MOVES], ids=["collapsed", "blocked"])
def test_chains_sent_to_an_executor_make_the_same_draws(threads, moves):
    here, away = (cc.fit("bugs_3_2", moves=moves, executor=e, **SHORT) for e in (None, threads))
    assert_equal(asdict(away.extend(5, executor=threads).run), asdict(here.extend(5).run))


def test_a_grid_runs_each_distinct_job_once(threads):
    tables, models = ["bugs_2", "bugs_3_2"], ["crosscat", "independent"]
    found = cc.run_grid(cc.evidence, tables, models, {"alpha": [0.5, 2]}, executor=threads)
    assert found.index.names == ["table", "model", "alpha"] and len(found) == 8
    expected = cc.evidence("bugs_3_2", "crosscat", {"alpha": 2}).log_evidence
    assert found["bugs_3_2", "crosscat", 2].log_evidence == expected
    assert found["bugs_2", "independent", 0.5] is found["bugs_2", "independent", 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tables": "bugs_2"}, "as a list"),
        ({"tables": [[[0, 1]], [[1, 1]]]}, "same name"),
        ({"grid": {"alpha": 1}}, "must be a list"),
        ({"grid": {"alfa": [1]}}, "Did you mean 'alpha'"),
        ({"grid": {"alpha": range(200), "delta": range(200)}}, "at most 10,000"),
        ({"grid": {"alpha": [-1]}}, "alpha in DirichletProcess must be"),
        ({"checkpoint": "run"}, "cannot share checkpoint"),
        ({"executor": ThreadPoolExecutor}, "executor must be"),
        ({"executor": "dask"}, "executor must be"),
    ],
)
def test_a_bad_grid_is_refused(threads, change, message):
    with pytest.raises(cc.InputError, match=message):
        cc.run_grid(
            cc.fit, **{"tables": ["bugs_2"], "models": ["crosscat"], "executor": threads, **change}
        )


@pytest.mark.slow
# Dask leaves sockets for the collector to close.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_cluster_runs_a_users_file_that_it_cannot_see(tmp_path):
    from distributed import Client, LocalCluster

    file = shutil.copy(MODELS / "custom_cell.py", tmp_path)
    program, table = find_model(file), "bugs_3_2"
    models = {"mine": program, "one": "single_system"}
    Path(file).unlink()

    def results(executor):
        estimate = cc.evidence(table, program, method="estimate", chains=3, executor=executor)
        blocked = cc.fit(table, program, moves=cc.BLOCKED_MOVES, executor=executor, **SHORT)
        frames = (
            cc.compare(table, models, executor=executor).ranking(),
            cc.sweep(table, models, {"noise": [0.1, 0.2]}, executor=executor).results,
            cc.cross_validate(table, models, folds=2, executor=executor).pointwise,
        )
        return (estimate.replicates, asdict(estimate.fit.run), asdict(blocked.run)), frames

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        away, frames = results(client)
        words = ["compare", table, str(MODELS / "custom_cell.py"), "--json"]
        # In a process of its own, where there is no other client.
        command = [sys.executable, "-c", "from ppl_crosscat.cli.main import app; app()", *words]
        output = subprocess.check_output([*command, "--scheduler", cluster.scheduler_address])
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    here, expected = results(None)
    assert_equal(away, here)
    for pair in zip(frames, expected, strict=True):
        pd.testing.assert_frame_equal(*pair, check_exact=True)
    assert json.loads(output)["models"][0]["log_evidence"] == frames[0].loc["mine", "log_evidence"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_dask_is_sent_a_table_once_and_may_lose_all_its_workers(monkeypatch):
    from distributed import Client, LocalCluster, Status

    table = replace(cc.read_table("bugs_3_2"), note="only in the table")
    monkeypatch.setattr(CollapsedSampler, "draws_at_once", lambda *_: 5)
    submit, sent, said = Client.submit, [], []

    def watched(client, function, *arguments, **options):
        sent.append(any(table.note.encode() in x for x in arguments if isinstance(x, bytes)))
        future = submit(client, function, *arguments, **options)
        if len(sent) == 16:  # in the midst of sampling
            (nanny,) = cluster.workers.values()
            nanny.status = Status.closing_gracefully  # so that it starts no other
            os.kill(nanny.pid, signal.SIGKILL)
        return future

    def start_a_worker(record):
        said.append(record.getMessage())
        cluster.scale(2)

    monkeypatch.setattr(Client, "submit", watched)
    monkeypatch.setattr(logging.getLogger(remote.__name__), "filters", [start_a_worker])
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        cc.cross_validate(table, ["crosscat"], folds=3, executor=client)
        assert sum(sent) == 1
        away = cc.fit(table, executor=client, **SHORT)
        assert sum(sent) == 2
    assert len(said) == 1 and said[0].startswith("Waiting for workers")
    assert_equal(asdict(away.run), asdict(cc.fit(table, **SHORT).run))


@pytest.mark.parametrize(("n_objects", "expected"), [(10_000, False), (40_000, True)])
def test_only_long_matrix_products_go_to_an_accelerator(n_objects, expected):
    model = read_program(cc.crosscat, cc.read_table(np.eye(n_objects, 50)), {})
    assert table_sampler(model).accelerated == expected


@pytest.mark.slow
def test_chains_spread_over_devices():
    script = f"""
import json, ppl_crosscat as cc
for moves in (cc.DEFAULT_MOVES[:3], cc.BLOCKED_MOVES):
    fit = cc.fit("bugs_3_2", moves=moves, **{SHORT})
    sampler, run = fit.last_run()
    targets = [sampler.chain(state).target for state in run.states]
    arrays = [target.rows if moves[3:] else target.layout.columns for target in targets]
    print(json.dumps([[x.device.id for x in arrays], fit.run.draws.log_joint.tolist()]))
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    lines = subprocess.check_output([sys.executable, "-c", script], env=os.environ | flags)
    for line, moves in zip(
        lines.splitlines(), (cc.DEFAULT_MOVES[:3], cc.BLOCKED_MOVES), strict=True
    ):
        devices, log_joint = json.loads(line)
        assert devices == [0, 1, 0]
        assert log_joint == pytest.approx(
            cc.fit("bugs_3_2", moves=moves, **SHORT).run.draws.log_joint
        )


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_client_need_not_be_the_default_one(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(remote, "_PATIENCE", 0.05)
    here = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **here) as local,
        support.cluster(local.scheduler_address) as client,
    ):
        assert remote.run_all([lambda: time.sleep(0.2) or 7], client) == [7]


def test_arrays_keep_their_precision_there_and_back():
    with jax.enable_x64(True):
        third = jax.numpy.ones(()) / 3
    with ThreadPoolExecutor(1) as pool:
        (back,) = run_all([lambda: third], pool)
    assert np.asarray(back) == 1 / 3
