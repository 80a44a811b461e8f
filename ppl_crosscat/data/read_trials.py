"""Read a tidy table of trials, and match each to its rows in a table of examples."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_crosscat.data import design
from ppl_crosscat.data.parsing import missing_codes, numerals
from ppl_crosscat.data.parsing.cells import SUMMARIES, cell_value, is_gap
from ppl_crosscat.data.parsing.options import Options, Spellings
from ppl_crosscat.data.parsing.records import (
    PARTICIPANT,
    UNNAMED,
    Source,
    find_column,
    labels,
    name_of,
    plain_name,
    records,
    refuse_rows,
    without,
)
from ppl_crosscat.data.trials import Examples, Trials
from ppl_crosscat.errors import InputError

Range = tuple[float, float]

_HEADINGS = {
    "participant": PARTICIPANT,
    "x": (("stimulus", "position", "query"),),
    "response": (("rating", "judgment", "judgement", "probability"),),
    "condition": (("coverstory", "story", "sampling"),),
    "category": (("label",),),
}
_ROUNDING = 0.003  # of the scale
_TARGETS = ("target", "left", "a")


def read_trials(
    trials: Source,
    examples: Source,
    *,
    stimulus_range: Range | None = None,
    response_range: Range | None = None,
    target: str | None = None,
    cumulative: bool | None = None,
    participant: str | None = None,
    x: str | None = None,
    response: str | None = None,
    condition: str | None = None,
    missing: Spellings = (),
    not_missing: Spellings | bool = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Trials:
    """Read judgments of the probability that a stimulus `x` belongs to a category.

    Args:
        trials: Has the columns x and response, and perhaps participant, condition and block.
        examples: Has x and perhaps category; or "vong2013", for that design. A trial saw the
            examples that agree with it on all the other columns that both tables have.
        stimulus_range: The ends of the scale of x; 0 and 1 by default.
        response_range: The same for responses. By default 0 to 1, or percent if they plainly are.
        target: The category asked about, if its label is not target, left or A.
        cumulative: Whether a block's rows add to those of earlier blocks, and do not repeat them.
        participant, x, response, condition: The trials' headings for those, if they are not found.
        missing, not_missing: As in `read_table`, for the responses.
        decimal, encoding: As in `read_table`, for both files.
        sheet: The worksheet of the trials.
    """
    if cumulative not in (None, True, False):
        raise InputError(f"cumulative must be true or false, not {cumulative!r}.")
    if isinstance(examples, str) and examples == design.NAME:
        examples, stimulus_range = design.design_examples(), stimulus_range or design.RANGE
    ends = checked_range("stimulus_range", (0, 1) if stimulus_range is None else stimulus_range)
    options = Options.of(
        missing=missing, not_missing=not_missing, decimal=decimal, encoding=encoding, sheet=sheet
    )
    given = {"participant": participant, "x": x, "response": response, "condition": condition}
    with records(examples, replace(options, sheet=None)) as (shown, _):
        own_headings = set(map(plain_name, shown.columns))
        shared = {role: name for role, name in given.items() if plain_name(name) in own_headings}
        shown = _plain_numerals(_headed(shown, ["x"], shared), decimal)
        shown["x"] = _positions(shown["x"], ends)
        is_target = _is_target(shown, target)
    with records(trials, options) as (frame, about_file):
        frame = _headed(frame, ["x", "response"], given)
        # Programs also write a row for each screen of instructions.
        screens = frame["x"].isin(list(filter(is_gap, frame["x"].unique())))
        if screens.all():
            raise InputError("No row has an x.")
        frame = _plain_numerals(frame[~screens], decimal)
        responses, remarks = _responses(frame, response_range, options)
        remarks = [*about_file, *remarks]
        if screens.any():
            remarks.append(f"Rows with no x, which are left out: {screens.sum():,}.")
        if "category" in frame and labels(frame["category"]).nunique() > 1:
            raise InputError(
                "The trials have a column 'category' that varies, but every response is read as "
                "the probability of the target. Convert the responses, and remove that column."
            )
        frame = frame.assign(response=responses)[responses.notna().to_numpy()].copy()
        if unanswered := int(responses.isna().sum()):
            remarks.append(f"Trials with no response, which are left out: {unanswered:,}.")
        frame["x"] = _positions(frame["x"], ends)
        keys = [c for c in shown if c in frame and c not in ("x", "response", "category")]
        for column in (c for c in frame if c not in ("x", "response")):
            frame[column] = _one_spelling(frame[column])
        if "participant" in frame:
            refuse_rows(frame["participant"] == "", frame["participant"], "must not be empty")
            summary = labels(frame["participant"]).isin(SUMMARIES)
            refuse_rows(summary, frame["participant"], "has a summary; remove it")
        else:
            frame["participant"] = "1"
            remarks.append("There is no column 'participant', so all trials count as one person's.")
        for key in keys:
            blank = labels(shown[key]) == ""
            refuse_rows(blank, shown[key], "must not be empty in the table of examples")
        sets = _sets(shown.assign(is_target=is_target), keys, cumulative)
        own = pd.Series(_keys(frame, keys), frame.index, object, ", ".join(keys))
        refuse_rows(
            ~own.map(sets.__contains__).astype(bool),
            own.map(", ".join),
            "matches no examples of the target",
        )
    _require_told_apart(shown, keys)
    if keys:
        unseen = sorted(set(_keys(shown, keys)) - set(own))
        first = "".join(f" No trial saw those of {', '.join(key)}." for key in unseen[:3])
        first += f" Nor those of {len(unseen) - 3:,} more groups." if len(unseen) > 3 else ""
        remarks.insert(0, f"Examples are matched to trials by {', '.join(keys)}.{first}")
    places = {each: place for place, each in enumerate(dict.fromkeys(map(sets.__getitem__, own)))}
    frame = frame.assign(seen=[places[sets[key]] for key in own]).reset_index(drop=True)
    return Trials(frame, tuple(places), ends, name_of(trials, "trials"), tuple(remarks))


def checked_range(name: str, ends: Sequence[float]) -> Range:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = np.nan
    if not 0 < high - low < np.inf:
        raise InputError(f"{name} must be two numbers, the lower first, not {ends!r}.")
    return low, high


def _headed(
    frame: pd.DataFrame, needed: list[str], given: Mapping[str, str | None]
) -> pd.DataFrame:
    own = {
        find_column(frame, role, ranks, given.get(role)): role for role, ranks in _HEADINGS.items()
    }
    # A column that is headed like a role which another was given has no part in it.
    displaced = [x for x in frame if x not in own and plain_name(x) in _HEADINGS]
    frame = frame.drop(columns=displaced).rename(columns=lambda x: own.get(x, plain_name(x)))
    for name in needed:
        if name not in frame:
            raise InputError(
                f"There is no column {name!r} among {', '.join(frame.columns[:12])}. If it has "
                f"another heading, give that with {name}=."
            )
    return frame.drop(columns=list(UNNAMED), errors="ignore")


def _plain_numerals(frame: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    spellings = {
        name: [text for text in frame[name].unique() if not is_gap(text)]
        for name in ("x", "response")
        if name in frame
    }
    plain, doubtful = numerals.plain_numerals(spellings, decimal)
    for name, wrong in doubtful.items():
        problem = "has numbers whose marks could be for decimals or thousands"
        refuse_rows(frame[name].isin(wrong), frame[name], problem, numerals.ADVICE)
    return frame.assign(**{n: frame[n].map(own).fillna(frame[n]) for n, own in plain.items()})


def _numbers(cells: pd.Series) -> pd.Series:
    values = {text: cell_value(text.removesuffix("%").strip()) for text in cells.unique()}
    refuse_rows(cells.isin([t for t, x in values.items() if x is None]), cells, "must have numbers")
    return cells.map(values).astype(float)


def _on_unit_scale(
    values: pd.Series, cells: pd.Series, ends: Range, option: str, hint: str = ""
) -> pd.Series:
    low, high = ends
    problem = f"must be from {low:g} to {high:g}, or else the {option} must be stated"
    refuse_rows((values < low) | (values > high), cells, problem, hint)
    return (values - low) / (high - low)


def _positions(cells: pd.Series, ends: Range) -> pd.Series:
    values = _numbers(cells)
    refuse_rows(values.isna(), cells, "must not be empty")
    return _on_unit_scale(values, cells, ends, "stimulus range")


def _responses(
    frame: pd.DataFrame, ends: Range | None, options: Options
) -> tuple[pd.Series, list[str]]:
    cells = without(frame["response"], options.missing_for("response"))
    cells = cells.mask(cells.isin(list(filter(is_gap, cells.unique()))), "")
    values, marked = _numbers(cells), cells.str.endswith("%").astype(bool)
    if ends is None and not marked.any():
        found = missing_codes.suspects({"": values.to_numpy()}, options.not_missing)
        for codes in found.values():
            problem = "has what look like codes for missing"
            refuse_rows(values.isin(codes), cells, problem, missing_codes.advice(codes))
    # A slip among proportions, or on a scale up to 10, must not pass for percent.
    percent = ends is None and (
        marked.any() or (values.max() > 50 and (values.dropna() > 10).mean() > 0.2)
    )
    if marked.any() and ends is not None:
        raise InputError("The responses are marked %, so give no response range.")
    if percent and not marked.any() and "participant" in frame:
        each = values.groupby(frame["participant"].to_numpy())
        shares = (each.transform("max") <= 1) & (values % 1 > 0)
        refuse_rows(shares, cells, "has someone on 0 to 1 among others in percent")
    if marked.any():
        refuse_rows(~marked & values.notna(), cells, "has some responses in % and not these")
    ends = checked_range("response_range", (0, 100 if percent else 1) if ends is None else ends)
    remarks = ["The responses were read as percent."] if percent else []
    hint = "Give the scale as in response_range=(1,7), and any code for no response with missing=."
    return _on_unit_scale(values, cells, ends, "response range", hint), remarks


def _is_target(shown: pd.DataFrame, target: str | None) -> np.ndarray:
    if "category" not in shown:
        if target is not None:
            raise InputError("A target was named, but there is no column 'category'.")
        return np.ones(len(shown), bool)
    names = labels(shown["category"])
    refuse_rows(names == "", shown["category"], "must not be empty")
    usual = set(names) if names.nunique() == 1 else _TARGETS
    wanted = names.isin(usual if target is None else labels(pd.Series([str(target)])))
    if not wanted.any() or names[~wanted].nunique() > 1:
        raise InputError(
            f"The categories are {', '.join(names.unique()[:8])}. There can be two, and the one "
            "that is asked about must be labelled target, left or A, or be named as the target."
        )
    return wanted.to_numpy()


def _one_spelling(cells: pd.Series) -> pd.Series:
    """Text that differs only in letter case is one value, spelled as it first was."""
    plain = labels(cells)
    first = cells.groupby(plain.to_numpy()).transform("first")
    return first.where(first.map(cell_value).isna(), plain).where(plain != "", "")


def _keys(frame: pd.DataFrame, keys: list[str]) -> list[tuple[str, ...]]:
    return list(map(tuple, labels(frame[keys]).to_numpy())) if keys else [()] * len(frame)


def block_order(blocks: Sequence[str]) -> list[str]:
    """By the number in each label. The order of the rows says nothing."""
    numbers = {block: re.findall(r"\d+", block) for block in blocks}
    keys = {block: tuple(map(int, found)) for block, found in numbers.items()}
    if len(keys) > 1 and (not all(keys.values()) or len(set(keys.values())) < len(keys)):
        shown = ", ".join(map(repr, list(keys)[:6]))
        raise InputError(f"The order of the blocks {shown} is not known. Give each its own number.")
    return sorted(keys, key=keys.__getitem__)


def _sets(shown: pd.DataFrame, keys: list[str], cumulative: bool | None) -> dict[tuple, Examples]:
    found: dict[tuple, Counter] = {}
    for key, *example in zip(_keys(shown, keys), shown["x"], shown["is_target"], strict=True):
        found.setdefault(key, Counter())[tuple(example)] += 1
    if "block" in keys and cumulative is not False:
        at = keys.index("block")
        order, earlier = block_order([key[at] for key in found]), dict[tuple, Counter]()
        for key in sorted(found, key=lambda key: order.index(key[at])):
            before = earlier.get(series := key[:at] + key[at + 1 :], Counter())
            if cumulative:
                found[key] += before
            elif not _repeats(found[key], before):
                raise InputError(
                    f"The examples for {', '.join(key)} do not repeat those of the block before. "
                    "Set cumulative to true if they add to them, or to false if they replace them."
                )
            earlier[series] = found[key]
    elif cumulative:
        raise InputError("cumulative needs the column 'block' in both tables.")
    sides = {
        key: [[x for x, own in each.elements() if own == side] for side in (True, False)]
        for key, each in found.items()
    }
    return {key: Examples.of(*both) for key, both in sides.items() if both[0]}


def _repeats(later: Counter, earlier: Counter) -> bool:
    """Allowing for positions that were rounded differently."""
    kept = (any(own == side and abs(x - y) < _ROUNDING for y, own in later) for x, side in earlier)
    return later.total() >= earlier.total() and all(kept)


def _require_told_apart(shown: pd.DataFrame, keys: list[str]) -> None:
    """A heading that differs between the tables would silently give every trial every example."""
    for column in sorted(set(shown) - {*keys, "x", "category"}):
        groups = pd.Series(_keys(shown, keys), dtype=object).factorize()[0]
        if (labels(shown[column]).groupby(groups).nunique() > 1).any():
            raise InputError(
                f"The examples differ by {column!r}, but the trials have no such column. Add it to "
                "them, or remove it if every trial saw those examples together."
            )
