"""Runs that are interrupted or killed."""

import hashlib
import io
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
import variants
from numpy.testing import assert_allclose, assert_equal
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app
from ppl_crosscat.generalization.sampling.sampler import TraitSampler
from ppl_crosscat.runner import checkpoints
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.tables.blocked.sampler import BlockedSampler
from ppl_crosscat.tables.collapsed.sampler import CollapsedSampler
from ppl_crosscat.tables.procedures.result import ProcedureFit
from ppl_crosscat.tables.procedures.sampler import ProcedureSampler
from ppl_crosscat.tables.sampler import TableSampler


class Killed(BaseException):
    pass


@pytest.fixture
def short_steps(monkeypatch):
    for sampler in (TableSampler, BlockedSampler):
        monkeypatch.setattr(sampler, "draws_at_once", lambda _, thin: 50 if thin == 1 else 10)
    monkeypatch.setattr(TraitSampler, "draws_at_once", lambda *_: 10)
    monkeypatch.setattr(checkpoints, "_PAUSE", 0)


def stop_in_every(monkeypatch, nth, error, once=False):
    """The jobs are done before it fails, so that the chains are ahead of what was kept."""
    run, calls = Chains.map, []

    def failing(chains, *given):
        results = run(chains, *given)
        calls.append(1)
        if len(calls) == nth or not (once or len(calls) % nth):
            raise error
        return results

    monkeypatch.setattr(Chains, "map", failing)


def killed_again_and_again(monkeypatch, nth, fit):
    stop_in_every(monkeypatch, nth, Killed)
    for deaths in range(40):
        try:
            return deaths, fit()
        except Killed:
            continue
    pytest.fail("The run made no progress.")


def contents(file):
    packed = file.read_bytes()[len(checkpoints._MARK) + checkpoints._DIGEST :]
    return checkpoints.plain_data.load(io.BytesIO(packed), cc.Sampler)


def assert_same(first, second):
    assert first.settings == second.settings and first.best == second.best
    assert_equal(asdict(first.run), asdict(second.run))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("crosscat", {"warmup": 200, "max_sweeps": 1500}),
        pytest.param(
            "crosscat",
            {"warmup": 5, "max_sweeps": 330, "moves": cc.BLOCKED_MOVES},
            marks=pytest.mark.slow,
        ),
        pytest.param("hierarchical", {"warmup": 90, "max_sweeps": 900}, marks=pytest.mark.slow),
    ],
    ids=["collapsed", "blocked", "learned"],
)
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(
    short_steps, monkeypatch, tmp_path, model, options
):
    # Rounds of both kinds: the modes are held to differ at first, and the draws never suffice.
    monkeypatch.setattr(TableSampler, "usual_draws", 20)

    def next_round(self, settings, _):
        seen = SimpleNamespace(diverging=False, modes_agree=settings.thin >= 3)
        return cc.Sampler.next_round(self, settings, seen)

    monkeypatch.setattr(TableSampler, "next_round", next_round)
    unbroken = cc.fit("bugs_3_2", model, chains=2, **options)
    assert unbroken.settings.warmup > options["warmup"] and unbroken.settings.thin % 6 == 0
    again = partial(cc.fit, "bugs_3_2", model, chains=2, checkpoint=tmp_path / "run", **options)
    deaths, resumed = killed_again_and_again(
        monkeypatch, 12 if model == "hierarchical" else 3, again
    )
    assert deaths > (0 if model == "hierarchical" else 3)
    assert_same(resumed, unbroken)


@pytest.fixture(scope="module")
def trials():
    simulated = cc.simulate_experiment("mixed_sampling", participants=2).trials
    return simulated.where(task="one_category", block=1)


def assert_same_traits(first, second):
    assert first.settings == second.settings
    assert_equal(first.points, second.points)
    assert first.posterior.equals(second.posterior)
    assert_allclose(first.tally, second.tally)
    assert first.diagnostics.verdict == second.diagnostics.verdict


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["none", "partial"])
def test_a_fit_to_trials_is_resumed_extended_and_sent_out(
    short_steps, monkeypatch, tmp_path, trials, pooling
):
    fit = partial(cc.fit, trials, None, {"pooling": pooling}, chains=2, warmup=60)
    unbroken = fit(draws=50)
    fit(draws=23).save(tmp_path / "short.nc")
    with ThreadPoolExecutor(2) as executor:
        assert_same_traits(cc.load(tmp_path / "short.nc").extend(27, executor=executor), unbroken)
    again = partial(fit, draws=50, checkpoint=tmp_path / "run")
    deaths, resumed = killed_again_and_again(monkeypatch, 2, again)
    assert deaths > 3
    assert_same_traits(resumed, unbroken)
    with pytest.raises(cc.InputError, match="other data"):
        cc.fit(trials.keeping(trials.frame.index > 0), *again.args[1:], **again.keywords)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "batch"), [(30, 1000), (50, 40)], ids=["short", "in batches"])
def test_a_procedure_is_resumed_extended_and_sent_out(monkeypatch, tmp_path, first, batch):
    for module in ("sampler", "result"):
        monkeypatch.setattr(f"ppl_crosscat.tables.procedures.{module}.BATCH_DRAWS", batch)
    monkeypatch.setattr(checkpoints, "_PAUSE", 0)
    fit = partial(cc.fit, "bugs_3_2", "recategorization", chains=2)
    unbroken = fit(draws=90)
    fit(draws=first).save(tmp_path / "short.nc")
    with ThreadPoolExecutor(2) as executor:
        assert_same(cc.load(tmp_path / "short.nc").extend(90 - first, executor=executor), unbroken)
    # Each life is far shorter than a batch.
    again = partial(fit, draws=90, checkpoint=tmp_path / "run")
    deaths, resumed = killed_again_and_again(monkeypatch, 4 if batch > 90 else 12, again)
    assert deaths > 3
    assert_same(resumed, unbroken)


def test_an_edited_procedure_is_neither_resumed_nor_extended(tmp_path):
    weights = np.ones(6)

    @cc.procedure
    def one_feature(learners):
        systems = np.where(learners.choose(weights)[:, None] == np.arange(6), 0, -1)
        return cc.Outcome(cc.Sorter(cc.DirichletProcess(0.5), cc.BetaBernoulli(0.25)), systems)

    run = partial(cc.fit, "bugs_3_2", one_feature, chains=2, draws=20, checkpoint=tmp_path / "run")
    fit = run()
    assert fit.extend(5).settings.draws == 25
    weights[0] = 3
    for attempt in (run, fit.extend):
        with pytest.raises(cc.InputError, match="has been edited"):
            attempt()


def test_ctrl_c_keeps_the_draws_so_far(short_steps, monkeypatch):
    whole = cc.fit("bugs_3_2", warmup=0, draws=60)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
        stop_in_every(patch, 6, KeyboardInterrupt, once=True)
        cc.fit("bugs_3_2", warmup=0, draws=60)
    kept = stopped.value.fit
    assert kept.settings.draws == 30 and "Interrupted" in cc.describe(kept)
    with monkeypatch.context() as patch, pytest.raises(cc.Interrupted) as stopped:
        stop_in_every(patch, 2, KeyboardInterrupt, once=True)
        kept.extend(30)
    assert_equal(asdict(stopped.value.fit.extend(20).run), asdict(whole.run))


@pytest.mark.parametrize(
    ("owner", "method"),
    [(ProcedureSampler, "diagnose"), (ProcedureFit, "_fields_of"), (ProcedureFit, "to_tree")],
)
def test_ctrl_c_after_the_last_draw_loses_nothing(monkeypatch, tmp_path, owner, method):
    monkeypatch.setattr("ppl_crosscat.tables.procedures.sampler.BATCH_DRAWS", 20)
    monkeypatch.setattr(ProcedureSampler, "next_round", lambda *_: None)
    work = getattr(owner, method)

    def importing(*given):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("A module is left half imported.") from None
        return work(*given)

    monkeypatch.setattr(owner, method, importing)
    words = ["fit", "bugs_3_2", "--model", "recategorization", "--chains", "2"]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = CliRunner().invoke(app, [*words, "--out", str(tmp_path / "fit.nc")])
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.exit_code == 130 and "2 chains of 20 draws" in result.stdout
    fit = cc.load(tmp_path / "fit.nc")
    cut_short = replace(fit, settings=replace(fit.settings, stopped="interrupted"))
    assert "Interrupted." in cc.describe(cut_short)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("was", "killed_in_warm_up"), [(-30.0, False), (-30.0, True), (None, True)]
)
def test_a_checkpoint_notices_an_edit_that_no_chain_is_now_at(
    monkeypatch, tmp_path, was, killed_in_warm_up
):
    weight = [was]

    def program(table):
        systems = cc.partition("system", table.features, cc.DirichletProcess(0.01))
        categories = cc.partition("category", table.objects, cc.DirichletProcess(0.5), systems)
        first, second = systems.assignments[:2]
        if weight[0] is not None:
            numpyro.factor("apart", jnp.where(first != second, weight[0], 0.0))
        cc.observe("cells", table, cc.BetaBernoulli(0.5), systems, categories)

    options = {"chains": 2, "warmup": 50, "draws": 20, "checkpoint": tmp_path / "run"}
    moves = [cc.gibbs_objects, cc.gibbs_features]
    run = partial(cc.fit, np.eye(3), program, moves=moves, **options)
    with monkeypatch.context() as patch, suppress(Killed):
        if killed_in_warm_up:
            patch.setattr(TableSampler, "sample", Mock(side_effect=Killed))
        run()
    weight[0] = 5.0
    with pytest.raises(cc.InputError, match="has been edited"):
        run()
    weight[0] = was
    assert run().settings.draws == 20


def test_a_checkpoint_of_trials_rescores_its_draws(tmp_path, trials):
    run = partial(cc.fit, trials, chains=2, warmup=60, draws=20, checkpoint=tmp_path / "run")
    sampler, saved = run().code, contents(tmp_path / "run")
    saved.progress.parts[0].log_joint[:, :10] += 1  # as by an edit to where the chains once were
    checkpoints.plain_data.dump(saved, stream := io.BytesIO(), type(sampler))
    payload = stream.getvalue()
    (tmp_path / "run").write_bytes(checkpoints._MARK + hashlib.sha256(payload).digest() + payload)
    with pytest.raises(cc.InputError, match="has been edited"):
        run()


def test_a_slow_fingerprint_does_not_put_off_the_next_save(monkeypatch, tmp_path):
    now, saves = [0.0], []
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(checkpoints, "write_whole", lambda *_: saves.append(now[0]))

    def fingerprint(self, state):
        now[0] += 100
        return np.zeros(1)

    monkeypatch.setattr(CollapsedSampler, "fingerprint", fingerprint)
    monkeypatch.setattr(TableSampler, "draws_at_once", lambda *_: 10)
    cc.fit("bugs_3_2", chains=1, warmup=0, draws=100, checkpoint=tmp_path / "run")
    assert len(saves) > 10 and now[0] <= 200


def test_a_checkpoint_serves_only_its_own_run(tmp_path):
    file, options = tmp_path / "run", {"warmup": 10, "draws": 10}

    def fit(delta=0.25, table="bugs_3_2", **changes):
        program = variants.edit(cc.BetaBernoulli(delta))
        return cc.fit(table, program, checkpoint=file, **{**options, **changes})

    assert_same(fit(), fit())
    saved, code = file.read_bytes(), pickle.dumps(print)
    for message, change in (
        ("other seed", {"seed": 1}),
        ("other data", {"table": "bugs_3_3"}),
        ("has been edited", {"delta": 0.3}),
    ):
        with pytest.raises(cc.InputError, match=message):
            fit(**change)
        assert file.read_bytes() == saved
    for message, content in (
        ("not a checkpoint", b"name,legs\n"),
        ("damaged", saved[:-500]),
        ("damaged", saved[:-500] + bytes([saved[-500] ^ 1]) + saved[-499:]),
        ("cannot read", checkpoints._MARK + hashlib.sha256(code).digest() + code),
    ):
        file.write_bytes(content)
        with pytest.raises(cc.InputError, match=message):
            fit()
        assert file.read_bytes() == content
    with pytest.raises(cc.InputError, match="checkpoint does not apply"):
        fit(method="exact", warmup=None)


def test_a_checkpoint_cannot_choose_code(tmp_path, monkeypatch):
    file, options = tmp_path / "run", {"warmup": 10, "draws": 10}
    cc.fit("bugs_3_2", checkpoint=file, **options)
    renamed, ran = contents(file), tmp_path / "ran"
    (tmp_path / "planted.py").write_text(f"open({str(ran)!r}, 'w').close()")
    monkeypatch.setattr(cc, "__path__", [*cc.__path__, str(tmp_path)])

    def refused(payload):
        file.write_bytes(checkpoints._MARK + hashlib.sha256(payload).digest() + payload)
        with pytest.raises(cc.InputError, match="Cannot go on from"):
            cc.fit("bugs_3_2", checkpoint=file, **options)

    refused(b"cppl_crosscat.planted\nChain\n.")
    assert not ran.exists()  # as it would if the module had been imported
    refused(pickle.dumps(np.array([None])))
    refused(pickle.dumps(7))
    refused(b"cx\n_record\n(Vppl_crosscat.planted\nVChain\n}tR.")
    assert not ran.exists()
    settings = replace(renamed.progress.settings, model="mine.py")
    renamed = renamed._replace(progress=replace(renamed.progress, settings=settings))
    checkpoints.plain_data.dump(renamed, stream := io.BytesIO(), cc.Sampler)
    refused(stream.getvalue())


def test_a_run_outlives_a_checkpoint_that_cannot_be_written(
    short_steps, tmp_path, caplog, files_limited_to
):
    options = {"warmup": 10, "draws": 30}
    unbroken = cc.fit("bugs_3_2", **options)
    with files_limited_to(1000):
        assert_same(cc.fit("bugs_3_2", checkpoint=tmp_path / "run", **options), unbroken)
    assert caplog.text.count("run: File too large. The run goes on") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_survives_a_kill_and_then_ctrl_c(tmp_path):
    # A job in the background would inherit a SIGINT that is ignored.
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{heed}; from ppl_crosscat.cli.main import app; app()", "fit"]
    command += ["bugs_3_2", "--chains", "2", "--draws", "3000", "--thin", "200"]
    file = tmp_path / "run"

    def run(stop=None):
        before = file.stat().st_size if file.exists() else 0
        words = [*command, "--checkpoint", file, "--out", tmp_path / "fit.nc"]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            while stop and process.poll() is None:
                if file.exists() and file.stat().st_size > before and has_draws():
                    process.send_signal(stop)
                    break
                time.sleep(0.05)
        return process.returncode

    def has_draws():
        return contents(file).progress.parts

    assert run(signal.SIGKILL) == -signal.SIGKILL and not (tmp_path / "fit.nc").exists()
    assert run(signal.SIGINT) == 130
    assert 0 < cc.load(tmp_path / "fit.nc").settings.draws < 3000
    assert run() == 0
    assert_same(cc.load(tmp_path / "fit.nc"), cc.fit("bugs_3_2", chains=2, draws=3000, thin=200))
