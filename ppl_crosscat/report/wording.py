"""Pieces of plain text that every report uses."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppl_crosscat.data.columns import KINDS
from ppl_crosscat.data.table import Table
from ppl_crosscat.data.trials import Trials
from ppl_crosscat.display import listing as listing

_WIDTH = 100


def count(n: int, one: str, many: str = "") -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"


def shortened(name: str, most: int = 32) -> str:
    return name if len(name) <= most else f"{name[: most - 3]}..."


def shortened_apart(names: Sequence[str], most: int = 32) -> list[str]:
    """Names that would be cut alike keep the part where they differ."""
    alike, short = defaultdict(set), {}
    for name in names:
        alike[shortened(name, most)].add(name)
    for cut, group in alike.items():
        if len(group) == 1:
            short[next(iter(group))] = cut
            continue
        first, last = min(group), max(group)
        same = next((i for i, c in enumerate(first) if c != last[i]), len(first))
        start = same - most // 4  # with a little of what leads up to the difference
        rests = shortened_apart([name[start:] for name in group], most)
        for name, rest in zip(group, rests, strict=True):
            short[name] = f"{name[: most // 3]}...{rest}"
    distinct = len(set(short.values())) == len(short)
    return [short[name] for name in names] if distinct else list(names)


def piles(categories: Sequence[Sequence[str]]) -> str:
    """A sort on one line."""
    shown = [listing(members, 8) for members in categories[:8]]
    return " | ".join(shown + ([f"and {len(categories) - 8} more"] if len(categories) > 8 else []))


def about_table(subject: str, table: Table | Trials, types: bool = True) -> list[str]:
    """A title, and whatever a reader must know about the cells."""
    if isinstance(table, Trials):
        who = count(len(table.participants), ("simulated " if table.note else "") + "participant")
        return [
            f"{subject} on {table.name}: {count(len(table.frame), 'trial')} by {who}",
            *table.remarks,
        ]
    size = f"{count(table.shape[0], 'object')} by {count(table.shape[1], 'feature')}"
    missing = int((~table.observed).sum())
    gaps = f", {count(missing, 'cell')} missing" if missing else ""
    lines = [f"{subject} on {table.name}: {size}{gaps}"]
    if table.note:
        lines.append(f"This table is {table.note}.")
    if types and len(table.of_kind("binary")) < len(table.features):
        typed = ((kind, table.of_kind(kind)) for kind in KINDS)
        lines += [f"Read as {kind}: {listing(names, 12)}" for kind, names in typed if names]
    if types and table.left_out:
        lines.append(
            f"Left out: {listing([f'{k} ({why})' for k, why in table.left_out.items()], 12)}"
        )
    lines += table.remarks
    for axis, names in ((1, table.objects), (0, table.features)):
        empty = [names[i] for i in np.flatnonzero(~table.observed.any(axis))]
        if empty:
            lines.append(f"No values at all, so placed by the prior alone: {listing(empty, 6)}")
    return lines


def about_path(path: tuple[str, ...]) -> list[str]:
    return [f"Path: {'; '.join(path)}."] if path else []


def paragraphs(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(map(_wrap, lines)) for lines in blocks if lines)


def columns(header: list[str], rows: list[list[str]]) -> str:
    """A table whose first column holds names, and the others figures."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in cells)
    return "\n".join("  ".join(line) for line in lines)


def printable(text: str) -> str:
    """A name may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def literal(name: object) -> str:
    """For a plot, which would take what lies between two dollar signs for a formula."""
    return printable(str(name)).replace("$", r"\$")


def plot_title(table: Table | Trials) -> str:
    return literal(table.name + (f" ({table.note.partition(':')[0]})" if table.note else ""))


def _wrap(line: str) -> str:
    indent = "    " if line.startswith(" ") else ""
    return textwrap.fill(printable(line), _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
