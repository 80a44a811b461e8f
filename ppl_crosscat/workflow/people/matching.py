"""Line the objects that people saw up with the table's."""

from typing import NamedTuple

from ppl_crosscat.data.parsing.records import plain_name
from ppl_crosscat.errors import InputError, suggestion


class Match(NamedTuple):
    theirs: list[int]  # places among people's objects, in the table's order
    ours: list[int]
    notes: list[str]


def match_objects(theirs: tuple[str, ...], ours: tuple[str, ...], drop_unmatched: bool) -> Match:
    """Letter case and spacing do not matter, unless they are all that parts two names."""
    plain = list(map(_plain, ours))
    places: dict[int, int] = {}
    unmatched = []
    for place, name in enumerate(theirs):
        if name in ours:
            own = ours.index(name)
        elif plain.count(_plain(name)) == 1:
            own = plain.index(_plain(name))
        else:
            unmatched.append(name)
            continue
        if places.setdefault(own, place) != place:
            raise InputError(f"{theirs[places[own]]!r} and {name!r} both stand for {ours[own]!r}.")
    if unmatched and not drop_unmatched:
        lines = [f"{name!r}.{suggestion(name, ours)}" for name in unmatched[:20]]
        raise InputError(
            "\n  ".join([f"{len(unmatched)} of people's objects are not in the table:", *lines])
            + "\nIf one says who sorted, head it 'participant'. Rename the others, or "
            "leave them out with --drop-unmatched (drop_unmatched=True)."
        )
    if len(places) < 3:
        raise InputError(f"Only {len(places)} of people's objects are in the table; 3 are needed.")
    unseen = [name for place, name in enumerate(ours) if place not in places]
    notes = [
        f"{what}, and so left out: {', '.join(names[:10])}"
        + (f" and {len(names) - 10:,} more." if len(names) > 10 else ".")
        for what, names in (("Not in the table", unmatched), ("Not seen by people", unseen))
        if names
    ]
    return Match([places[own] for own in sorted(places)], sorted(places), notes)


def _plain(name: str) -> str:
    return plain_name(name).removesuffix(".0")
