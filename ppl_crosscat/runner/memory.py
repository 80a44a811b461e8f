"""How much memory this process can still take, within the limits of its container or its job."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ppl_crosscat.errors import InputError

_MAX_POINTWISE = 200_000_000
# By the version of Linux's control groups: the file of the limit, that of the use, and the
# prefix of the figures in memory.stat that count subgroups too.
_NAMES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def require_memory(needed: float, what: str, advice: str) -> None:
    if needed > (free := available_memory()):
        raise InputError(
            f"{what} needs about {bytes_in_words(needed)} of memory, and {bytes_in_words(free)} is "
            f"available. {advice}"
        )


def bytes_in_words(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e8 else f"{n_bytes / 1e6:.0f} MB"


def check_pointwise(n_draws: int, n_cells: int) -> None:
    if not 0 < n_draws * n_cells <= _MAX_POINTWISE:
        raise InputError(
            f"A pointwise log likelihood needs between 1 and {_MAX_POINTWISE:,} values, and this "
            f"one has {n_draws:,} draws of {n_cells:,} cells. Use cross_validate instead."
        )


def available_memory(process: Path = Path("/proc/self")) -> int:
    """In bytes. A limit on any group above this process binds it, as that of a SLURM job does."""
    free = psutil.virtual_memory().available
    with suppress(OSError):  # only Linux has control groups
        for kind, group in _groups(process):
            with suppress(OSError, ValueError):  # this group has no limit
                free = min(free, _room(group, *_NAMES[kind]))
    return max(free, 0)


def _groups(process: Path) -> Iterator[tuple[str, Path]]:
    """The folders of the groups that hold this process, as far up as it can see."""
    places = {}
    for line in (process / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, place = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            places["cgroup" if controllers else "cgroup2"] = Path(place)
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        # A container may be shown only the groups from `top` down.
        top, mounted_at = line.split()[3:5]
        kind = line.partition(" - ")[2].partition(" ")[0]
        if kind in places and places[kind].is_relative_to(top):
            own = places[kind].relative_to(top)
            yield from ((kind, mounted_at / folder) for folder in (own, *own.parents))


def _room(group: Path, limit_file: str, use_file: str, prefix: str) -> int:
    limit = int((group / limit_file).read_text())
    try:
        use, lines = int((group / use_file).read_text()), (group / "memory.stat").read_text()
    except OSError:  # a sandbox may show the limit alone
        return limit - psutil.Process().memory_info().rss
    stat = {name: int(size) for name, size in map(str.split, lines.splitlines())}
    # Cached files count as used, but give way.
    cached = sum(stat.get(prefix + name, 0) for name in ("active_file", "inactive_file"))
    return min(limit, stat.get("hierarchical_memory_limit", limit)) - (use - cached)
