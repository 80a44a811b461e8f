"""The programs that are timed as whole processes, and their environments."""

import hashlib
import os
import resource
import shutil
import signal
import subprocess
import time
import venv
from pathlib import Path
from typing import NamedTuple

SIDES = Path(__file__).resolve().parent
ROOT = SIDES.parents[1]
PACKAGE, LACE = "ppl_crosscat", "Lace"
_ENTRY_POINT = "from ppl_crosscat.cli.main import app; app()"


class Timing(NamedTuple):
    outcome: str  # "finished", "capped" or "failed"
    cpu: float
    wall: float
    stdout: str
    stderr: str


class Side(NamedTuple):
    name: str
    program: list[str]
    environment: dict[str, str]

    def run(self, words, cache=None, cap=None):
        """One process, which is killed after `cap` CPU seconds. Only one may run at a time."""
        environment = os.environ | self.environment
        if cache is not None:
            # The default folder keeps all code. One that is named keeps only slow compilations.
            environment["JAX_COMPILATION_CACHE_DIR"] = str(cache)
            environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
            # Or JAX 0.10 puts the folder's path in every key, and finds nothing in a copy.
            environment["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] = "none"

        def limit():
            resource.setrlimit(resource.RLIMIT_CPU, (cap, cap))

        cpu, wall = _children_cpu(), time.perf_counter()
        process = subprocess.run(
            [*self.program, *map(str, words)],
            env=environment,
            preexec_fn=limit if cap else None,
            capture_output=True,
            text=True,
        )
        cpu, wall = _children_cpu() - cpu, time.perf_counter() - wall
        # The kernel enforces the limit by a coarser clock than the one that it reports.
        if cap and process.returncode in (-signal.SIGKILL, -signal.SIGXCPU) and cpu > 0.8 * cap:
            outcome = "capped"
        else:
            outcome = "failed" if process.returncode else "finished"
        return Timing(outcome, cpu, wall, process.stdout, process.stderr)


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _output(*words):
    return subprocess.check_output(list(map(str, words)), text=True).strip()


def install(folder, *packages):
    """The Python of a new environment."""
    venv.create(folder, with_pip=True)
    python = str(Path(folder, "bin", "python"))
    subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    return python


def install_lace(folder):
    return install(folder, "pylace", "pandas<3")


def lace_side(python):
    return Side(LACE, [python, str(SIDES / "lace_commands.py")], {})


def our_side(name, source, python):
    """The command line of the package in `source`, with its bytecode ready as after an install."""
    _output(python, "-m", "compileall", "-q", source / PACKAGE)
    jax = _output(python, "-c", "from importlib.metadata import version; print(version('jax'))")
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    # Without -P, a package in the working directory would come first.
    return Side(f"{name}, JAX {jax}", [python, "-P", "-c", _ENTRY_POINT], {"PYTHONPATH": path})


def checkout_sides(folder, pythons):
    """A copy, so that editing does not disturb a run. Its name changes whenever its code does."""
    shutil.copytree(ROOT / PACKAGE, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        digest.update(bytes(file.relative_to(folder)) + file.read_bytes())
    return [our_side(f"checkout {digest.hexdigest()[:6]}", folder, python) for python in pythons]


def baseline_sides(folder, pythons, commit):
    """Without `pythons`, the commit is installed with its own dependencies."""
    commit = _output("git", "-C", ROOT, "rev-parse", "--short", "--verify", f"{commit}^{{commit}}")
    source, archive = folder / "source", folder / "source.tar"
    source.mkdir(parents=True)
    _output("git", "-C", ROOT, "archive", "--output", archive, commit)
    _output("tar", "-xf", archive, "-C", source)
    pythons = pythons or [install(folder / "environment", source)]
    return [our_side(f"commit {commit}", source, python) for python in pythons]
