"""Runs that are interrupted or killed."""

import hashlib
import io
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
import variants
from numpy.testing import assert_equal

import ppl_crosscat as cc
from ppl_crosscat.runner import checkpoints, diagnostics, rounds
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.tables.collapsed import sampler as warming
from ppl_crosscat.workflow import fitting


class Killed(BaseException):
    pass


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(rounds, "draws_at_once", lambda *_: 10)
    monkeypatch.setattr(warming, "draws_at_once", lambda *_: 50)
    monkeypatch.setattr(checkpoints, "_PAUSE", 0)


def stop_in_every(monkeypatch, nth, error):
    """The step is done before it fails, so that the chains are ahead of what was kept."""
    each, calls = Chains.each, []

    def failing(chains, work):
        result = each(chains, work)
        calls.append(1)
        if len(calls) % nth == 0:
            raise error
        return result

    monkeypatch.setattr(Chains, "each", failing)


def contents(file):
    return pickle.loads(file.read_bytes()[len(checkpoints._MARK) + checkpoints._DIGEST :])


def assert_same(first, second):
    assert first.settings == second.settings and first.best == second.best
    assert_equal(asdict(first.run), asdict(second.run))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("crosscat", {"warmup": 200, "max_sweeps": 1500}),
        ("crosscat", {"warmup": 5, "max_sweeps": 330, "moves": cc.BLOCKED_MOVES}),
        pytest.param("hierarchical", {"warmup": 90, "max_sweeps": 900}, marks=pytest.mark.slow),
    ],
    ids=["collapsed", "blocked", "learned"],
)
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(
    short_steps, monkeypatch, tmp_path, model, options
):
    # Rounds of both kinds: the modes are held to differ at first, and the draws never suffice.
    monkeypatch.setattr(fitting, "default_draws", lambda _: 20)
    plan = rounds.Rounds._plan

    def planned(self, chains):
        monkeypatch.setattr(
            diagnostics, "SAME_MODES_R_HAT", 0 if self.settings.thin < 3 else np.inf
        )
        plan(self, chains)

    monkeypatch.setattr(rounds.Rounds, "_plan", planned)
    unbroken = cc.fit("bugs_3_2", model, chains=2, **options)
    assert unbroken.settings.warmup > options["warmup"] and unbroken.settings.thin % 6 == 0
    stop_in_every(monkeypatch, 3, Killed)
    for deaths in range(30):
        try:
            resumed = cc.fit("bugs_3_2", model, chains=2, checkpoint=tmp_path / "run", **options)
        except Killed:
            continue
        assert deaths > 3
        return assert_same(resumed, unbroken)
    pytest.fail("The run made no progress.")


def test_ctrl_c_keeps_the_draws_so_far(short_steps, monkeypatch):
    whole = cc.fit("bugs_3_2", warmup=0, draws=60)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
        stop_in_every(patch, 6, KeyboardInterrupt)
        cc.fit("bugs_3_2", warmup=0, draws=60)
    kept = stopped.value.fit
    assert kept.settings.draws == 30 and "Interrupted" in cc.describe(kept)
    with monkeypatch.context() as patch, pytest.raises(cc.Interrupted) as stopped:
        stop_in_every(patch, 2, KeyboardInterrupt)
        kept.extend(30)
    assert_equal(asdict(stopped.value.fit.extend(20).run), asdict(whole.run))


def test_a_checkpoint_serves_only_its_own_run(tmp_path):
    file, options = tmp_path / "run", {"warmup": 10, "draws": 10}

    def fit(delta=0.25, table="bugs_3_2", **changes):
        program = variants.edit(cc.BetaBernoulli(delta))
        return cc.fit(table, program, checkpoint=file, **{**options, **changes})

    assert_same(fit(), fit())
    saved, code = file.read_bytes(), pickle.dumps(print)
    for message, change in (
        ("other seed", {"seed": 1}),
        ("other cells", {"table": "bugs_3_3"}),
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
    with pytest.raises(cc.InputError, match="only to sampling"):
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
    renamed.rounds.settings = replace(renamed.rounds.settings, model="mine.py")
    checkpoints.plain_data.dump(renamed, stream := io.BytesIO())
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
    command += ["bugs_3_2", "--chains", "2", "--draws", "3000", "--thin", "25"]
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
        return contents(file).rounds.parts

    assert run(signal.SIGKILL) == -signal.SIGKILL and not (tmp_path / "fit.nc").exists()
    assert run(signal.SIGINT) == 130
    assert 0 < cc.load(tmp_path / "fit.nc").settings.draws < 3000
    assert run() == 0
    assert_same(cc.load(tmp_path / "fit.nc"), cc.fit("bugs_3_2", chains=2, draws=3000, thin=25))
