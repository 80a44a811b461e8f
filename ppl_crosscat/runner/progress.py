"""Progress bars on stderr; by default, only if that is a terminal."""

from tqdm import tqdm


def progress_bar(show: bool | None, unit: str = " sweeps") -> tqdm:
    return tqdm(disable=None if show is None else not show, unit=unit, leave=False)


def begin_stage(bar: tqdm, name: str, total: int, done: int = 0) -> None:
    bar.initial = done  # so that the time left is for the rest
    bar.reset(total=total)
    bar.n = bar.last_print_n = done
    bar.set_description(name)
