"""Rows below a header that go on describing the columns, as surveys' exports have."""

from collections import Counter
from collections.abc import Collection, Sequence

from ppl_crosscat.data.parsing.cells import DATE, is_gap, is_word
from ppl_crosscat.data.parsing.options import Options
from ppl_crosscat.errors import InputError

SAMPLE = 200  # rows that are looked at

_MOST = 3
_ENOUGH = 20  # rows, for a label that never recurs to be remarkable


def count_subheadings(rows: Sequence[Sequence[str]], options: Options) -> int:
    """How many rows after the first belong to the header. Refuse if that is in doubt."""
    if options.header is not None and not isinstance(options.header, bool):
        return max(options.header - 1, 0)
    count, sure = find_subheadings(rows, options.missing)
    if count and not sure:
        shown = ", ".join(repr(cell[:30]) for cell in rows[1][:3])
        raise InputError(
            f"The row below the header ({shown}) is unlike the rest. Read with "
            f"header={count + 1} if the header has {count + 1} rows, or with header=1."
        )
    return count


def find_subheadings(
    rows: Sequence[Sequence[str]], missing: Collection[str] = ()
) -> tuple[int, bool]:
    """The rows with nothing but words that no later row has, and whether they can be no objects."""
    for count in range(min(_MOST, len(rows) - 3), 0, -1):
        top, body = rows[1 : count + 1], rows[count + 1 : SAMPLE]
        if not all(is_word(x) and not is_gap(x, missing) for row in top for x in row if x):
            continue
        below = [
            Counter(x for x in own if not is_gap(x, missing)) for own in zip(*body, strict=True)
        ]
        if any(
            x in own or DATE.fullmatch(x) for row in top for x, own in zip(row, below, strict=True)
        ):
            continue
        filled = [j for j, own in enumerate(below) if own and all(row[j] for row in top)]
        valued = [j for j in filled if all(not is_word(x) or DATE.fullmatch(x) for x in below[j])]
        recurring = [j for j in filled if min(below[j].values()) > 1]
        if len(valued) > 1:
            # An object could have a name and a slip in every cell, but not these.
            nameless = not top[0][0] or (0 in valued and len(set(top[0])) == len(top[0]))
            return count, nameless or any(x == y for x, y in zip(rows[0], top[0], strict=True))
        if len(recurring) > 2 and len(body) >= _ENOUGH:
            return count, False
    return 0, True


def remark_on(count: int) -> tuple[str, ...]:
    return (
        (f"The header has {count + 1} rows, of which the first names the columns.",)
        if count
        else ()
    )
