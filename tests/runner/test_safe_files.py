"""No write, whether it fails or not, costs the user a file or a result; and damage is found."""

import os
import shutil
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import pytest
import xarray as xr
from released_fits import FOLDER
from typer.testing import CliRunner

import ppl_crosscat as cc
from ppl_crosscat.cli.main import app

RELEASED = FOLDER / "version_1"
EXACT = "fit bugs_3_2 --method exact --draws 20"


@pytest.fixture(autouse=True)
def in_folder_with_a_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(RELEASED / "exact.nc", "fit.nc")


def run(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False)


def files():
    return {str(file): file.is_file() and file.read_bytes() for file in Path().rglob("*")}


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        (f"{EXACT} --out fit.nc", "antenna, feet, legs"),
        (f"{EXACT} --plot old.pdf", "antenna, feet, legs"),
        ("simulate bugs_3_2 --tables 5 --out new.nc", "crosscat"),
        ("simulate bugs_3_2 --tables 5 --out new.csv", "crosscat"),
        ("simulate vong2013 --participants 2 --out new.csv", "mixed_sampling"),
        ("impute fit.nc --filled new.csv", "legs"),
        ("summarise fit.nc --out new.csv", "bug8"),
        ("similar fit.nc bug1 --plot old.png", "bug8"),
        ("report fit.nc", ""),
    ],
)
def test_a_failed_write_loses_nothing(files_limited_to, words, printed):
    for name in ("old.png", "old.pdf"):
        Path(name).write_text("an earlier plot")
    before = files()
    # HDF5 would crash only on a write that fails midway.
    with files_limited_to(len(before["fit.nc"]) // 4 if words.endswith("--out fit.nc") else 50):
        result = run(words)
    assert result.exit_code == 2 and printed in result.stdout
    assert "Cannot save to" in result.stderr and "File too large" in result.stderr
    assert files() == before


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_command_says_so_when_nothing_at_all_can_be_written(tmp_path_factory):
    """Not its fit, nor its output, nor the caches of its own and of ArviZ."""
    code = "from ppl_crosscat.cli.main import app; app()"
    command = ["sh", "-c", 'ulimit -f 0; exec "$@"', "-", sys.executable, "-c", code]
    home = {**os.environ, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    before = files()
    words = ["fit", "bugs_3_2", "--draws", "20", "--warmup", "10", "--out", "fit.nc"]
    done = subprocess.run([*command, *words], env=home, capture_output=True, text=True)
    assert done.returncode == 2 and "most telling" in done.stdout and files() == before
    assert done.stderr.endswith("fit.nc: File too large.\n") and "Traceback" not in done.stderr
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*command, "inspect", "bugs_2"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr == b"Error: Cannot write the output: No space left on device.\n"


def test_a_fit_replaces_only_a_fit():
    fit = cc.load("fit.nc")
    xr.Dataset({"rain": ("day", [1.5, 0.0])}).to_netcdf("weather.nc", engine="h5netcdf")
    Path("classic.nc").write_bytes(b"CDF\x01" + bytes(28))
    assert run("simulate bugs_3_2 --tables 5 --out simulated.nc").exit_code == 0
    fit.save("annotated.nc")
    xr.Dataset({"note": 1}).to_netcdf("annotated.nc", "a", group="mine", engine="h5netcdf")
    before = files()
    for name in ("weather.nc", "classic.nc", "simulated.nc", "annotated.nc"):
        with pytest.raises(cc.InputError, match="not a saved fit"):
            fit.save(name)
        result = run(f"{EXACT} --out {name}")
        assert (result.exit_code, result.stdout) == (2, "")  # before any work
    assert files() == before
    for seed in (1, 2):  # over one of version 1, and then over one of today's
        assert run(f"{EXACT} --seed {seed} --out fit.nc").exit_code == 0
        assert cc.load("fit.nc").settings.seed == seed


def test_ctrl_c_saves_beside_an_earlier_fit(monkeypatch):
    fit, before = cc.load("fit.nc"), files()

    def interrupted(*_, seed, **__):
        settings = replace(fit.settings, stopped="interrupted", seed=seed)
        raise cc.Interrupted(replace(fit, settings=settings))

    monkeypatch.setattr(cc, "fit", interrupted)
    places = [("fit.nc", "fit.interrupted.nc"), ("fit.nc", "fit.interrupted-2.nc"), ("a.nc",) * 2]
    for seed, (out, saved) in enumerate(places):
        result = run(f"fit bugs_3_2 --seed {seed} --out {out}")
        assert result.exit_code == 130 and f"so far are in {saved}" in result.stderr
    assert files()["fit.nc"] == before["fit.nc"]
    assert [cc.load(saved).settings.seed for _, saved in places] == [0, 1, 2]


def test_saving_keeps_permissions_and_heeds_the_umask():
    fit, umask = cc.load("fit.nc"), os.umask(0o027)
    try:
        fit.save("new.nc")
        assert stat.S_IMODE(Path("new.nc").stat().st_mode) == 0o640
        for mode in (0o600, 0o664):
            Path("fit.nc").chmod(mode)
            os.utime("fit.nc", (0, 0))
            fit.save("fit.nc")
            found = Path("fit.nc").stat()
            assert stat.S_IMODE(found.st_mode) == mode and found.st_mtime > 0
    finally:
        os.umask(umask)


def spoil(content, start, size, flip=0):
    """Write `content` to bad.nc, with a block zeroed or some of its bits flipped."""
    block = bytes(flip and byte ^ flip for byte in content[start : start + size])
    Path("bad.nc").write_bytes(spoiled := content[:start] + block + content[start + size :])
    return spoiled != content


@pytest.mark.parametrize(("size", "flip"), [(1, 1), (512, 0), (4096, 255)])
def test_any_change_to_a_saved_fit_is_found(size, flip):
    cc.load(RELEASED / "procedure.nc").save("fit.nc")
    content = Path("fit.nc").read_bytes()
    for start in (*range(len(content) - 1, len(content) - 80, -7), *range(0, len(content), 509)):
        if spoil(content, start, size, flip):
            with pytest.raises(cc.InputError, match=r"bad\.nc .*is damaged"):
                cc.load("bad.nc")


def test_lost_cells_in_version_1_are_named():
    content = Path("fit.nc").read_bytes()
    with h5py.File("fit.nc") as file:
        chunk = file["observed_data/cells"].id.get_chunk_info(0).byte_offset
        names = file["observed_data/object"].id.get_offset()
    index = content.index(chunk.to_bytes(8, "little"))  # where the chunk is listed
    node = content.rindex(b"TREE", 0, index)
    for start, size, flip, message in (
        (node + 6, 2, 0, "part of observed_data/cells is lost"),
        (index - 24, 1, 64, "damaged"),
        (chunk + 5, 1, 1, "damaged"),
        (names, 16, 0, "labels of each object"),
        (content.index(b"bug5") + 3, 1, 8, "labels of each object"),
    ):
        assert spoil(content, start, size, flip)
        with pytest.raises(cc.InputError, match=message):
            cc.load("bad.nc")


@pytest.mark.parametrize(
    ("name", "part", "byte", "size", "message"),
    [
        ("exact", "exact/log_evidence", 255, 8, "exact/log_evidence is not a number"),
        ("trials_map", "posterior/participant", 0, 32, "labels of each participant"),
    ],
)
def test_what_version_1_did_not_compress_is_checked(name, part, byte, size, message):
    with h5py.File(RELEASED / f"{name}.nc") as file:
        start = file[part].id.get_offset()
    content = bytearray((RELEASED / f"{name}.nc").read_bytes())
    content[start : start + size] = [byte] * size
    Path("bad.nc").write_bytes(content)
    with pytest.raises(cc.InputError, match=message):
        cc.load("bad.nc")


def test_a_block_of_zeros_among_the_names_of_version_1_does_not_hang():
    content = Path("fit.nc").read_bytes()
    spoil(content, content.index(b"GCOL") + 512, 512)
    result = run("diagnose bad.nc")
    assert result.exit_code == 2 and "damaged: the names and settings" in result.stderr


@pytest.mark.parametrize(("name", "size", "flip"), [("mixed", 512, 0), ("trials_mcmc", 4096, 255)])
def test_version_1_opens_as_it_was_saved_or_not_at_all(name, size, flip):
    content, tree = (
        (RELEASED / f"{name}.nc").read_bytes(),
        cc.load(RELEASED / f"{name}.nc").to_tree(),
    )
    for start in range(0, len(content), size):
        if spoil(content, start, size, flip):
            try:
                assert cc.load("bad.nc").to_tree().identical(tree)
            except cc.InputError as error:
                assert "damaged" in str(error)
