import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

import ppl_crosscat as cc

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Workers and the commands they start share compiled code, and leave the user's cache alone.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# What the tests compile themselves runs only briefly.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")


def pytest_configure(config):
    """Slow tests get a core each, as threads that wait for a shared one waste time."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and config.option.markexpr == "slow" and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})


@pytest.fixture(scope="module", autouse=True)
def few_memory_mappings():
    """Code that the tests compile themselves would pile up to the system's limit."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def files_limited_to(monkeypatch):
    """As by `ulimit -f`, in bytes: writes fail as they do on a full disk."""
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a cut-off file

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture(scope="session")
def public_data():
    if "PPL_CROSSCAT_DATA" not in os.environ:
        pytest.skip("PPL_CROSSCAT_DATA does not name a folder of public data sets")
    return Path(os.environ["PPL_CROSSCAT_DATA"])


@pytest.fixture(scope="session")
def sampled():
    return cc.fit("bugs_3_2")


@pytest.fixture(scope="session")
def enumerated():
    return cc.fit("bugs_3_2", method="exact")
