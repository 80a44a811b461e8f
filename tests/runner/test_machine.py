"""What is taken of the machine's disk and memory."""

import os
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
from jax_settings import jax_setting

from ppl_crosscat.runner.code_cache import keeping_compiled_code
from ppl_crosscat.runner.memory import available_memory

GB = 10**9


@pytest.fixture(params=["default", "named"])
def cache(request, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *_, **__: str(tmp_path))
    with (
        jax_setting(
            "jax_compilation_cache_dir", str(tmp_path) if request.param == "named" else None
        ),
        jax_setting("jax_persistent_cache_min_compile_time_secs", 0.0),
    ):
        yield tmp_path


def compile_afresh(factor):
    """A new function, so that JAX does not find it in memory."""
    with keeping_compiled_code(), keeping_compiled_code():
        assert np.asarray(jax.jit(lambda x: factor * x)(np.float32(2))) == 2 * factor


@pytest.mark.parametrize("keep", [0, 100])
def test_a_damaged_entry_is_replaced_in_silence(cache, monkeypatch, keep):
    compile_afresh(3)
    (entry,) = cache.glob("jit*")
    entry.write_bytes(entry.read_bytes()[:keep])
    compile_afresh(3)
    monkeypatch.setattr("jax._src.compiler.backend_compile_and_load", pytest.fail)
    compile_afresh(3)


def test_an_entry_that_cannot_be_written_leaves_nothing(cache, files_limited_to):
    with files_limited_to(100):
        compile_afresh(3)
    assert not list(cache.iterdir())


def test_the_entries_used_least_lately_make_room(cache):
    entries = []
    for factor in (3, 4):
        compile_afresh(factor)
        entries += set(cache.iterdir()) - set(entries)
        os.utime(entries[-1], (factor, factor))
    with jax_setting("jax_compilation_cache_max_size", int(2.5 * entries[0].stat().st_size)):
        compile_afresh(3)
        compile_afresh(5)
    assert [entry.exists() for entry in entries] == [True, False]
    assert len(list(cache.iterdir())) == 2


def test_the_cache_is_bounded_by_default_and_spares_other_programs_files(cache):
    named = jax.config.values["jax_compilation_cache_dir"] is not None
    for name in ("old.ppl_crosscat", "jit_other-cache"):
        with (cache / name).open("wb") as file:
            file.truncate(2 * GB)  # a hole, which takes no room
    compile_afresh(3)
    assert not (cache / "old.ppl_crosscat").exists()
    assert (cache / "jit_other-cache").exists() == named


def version_1(limit, use=0, stat=""):
    return {"limit_in_bytes": limit, "usage_in_bytes": use, "stat": stat}


def version_2(limit, use=0, stat=""):
    return {"max": limit, "current": use, "stat": stat}


@pytest.mark.parametrize(
    ("membership", "mount", "groups", "expected"),
    [
        (
            "5:cpu,cpuacct:/\n4:memory:/slurm/job_7/step_0\n0::/",
            "/ {} rw - cgroup cgroup rw,memory",
            {
                "slurm/job_7/step_0": version_1(2**63 - 4096),
                "slurm/job_7": version_1(8 * GB, 5 * GB, f"total_inactive_file {2 * GB}"),
                "slurm/job_8": version_1(GB),
            },
            5,
        ),
        (
            "0::/slurm/job_7/step_0/task_0",
            "/ {} rw shared:9 - cgroup2 cgroup2 rw",
            {
                "slurm/job_7/step_0/task_0": version_2("max"),
                "slurm/job_7/step_0": version_2(6 * GB),
                "slurm/job_7": version_2(8 * GB, 5 * GB, f"anon {4 * GB}\nactive_file {GB}"),
            },
            4,
        ),
        (
            "4:memory:/docker/a/inner",
            "/docker/a {} rw - cgroup cgroup rw,memory",
            {"inner": version_1(3 * GB), ".": version_1(9 * GB)},
            3,
        ),
        (
            "4:memory:/docker/a",
            "/docker/a {} rw - cgroup cgroup rw,memory",
            {".": version_1(9 * GB, 0, f"hierarchical_memory_limit {2 * GB}")},
            2,
        ),
        ("0::/", "/ {} rw - cgroup2 cgroup2 rw", {".": version_2(7 * GB, GB)}, 6),
        ("0::/", "/ {} rw - cgroup2 cgroup2 rw", {".": version_2("max")}, 100),
        (None, "", {}, 100),
    ],
    ids=["slurm 1", "slurm 2", "nested", "hidden parent", "container", "no limit", "not Linux"],
)
def test_the_tightest_limit_on_memory_counts(
    tmp_path, monkeypatch, membership, mount, groups, expected
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    if membership:
        (tmp_path / "cgroup").write_text(f"{membership}\n")
        mounts = f"1 0 8:1 / / rw - ext4 sda rw\n2 1 0:36 {mount.format(tmp_path / 'groups')}\n"
        (tmp_path / "mountinfo").write_text(mounts)
    for place, contents in groups.items():
        (folder := tmp_path / "groups" / place).mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / f"memory.{name}").write_text(str(content))
    assert available_memory(tmp_path) == expected * GB
