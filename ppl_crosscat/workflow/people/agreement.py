"""The entry point: how well each account agrees with people."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_crosscat.arrays import correlation
from ppl_crosscat.data.parsing.records import Source
from ppl_crosscat.data.read import TableLike, read_table
from ppl_crosscat.data.similarity import Similarity
from ppl_crosscat.data.sorts import UNPLACED, Sorts, in_order, read_sorts
from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, checked_seed, whole_number
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.tables.solution import named_groups
from ppl_crosscat.workflow.people import measures, resampling
from ppl_crosscat.workflow.people.accounts import PEOPLE, Accounts, fit_accounts
from ppl_crosscat.workflow.people.matching import match_objects
from ppl_crosscat.workflow.people.measures import Measure, Prediction

_MAX_COUNTS = 50_000_000  # participants times pairs


@dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """Made by `against_people`. What cannot be computed is NaN, and `notes` say why."""

    table: Table
    people: Sorts | Similarity
    fits: dict[str, TableFit]
    correlations: pd.DataFrame  # by measure and model: r, low, high, converged
    ceilings: pd.DataFrame  # by measure: split_half, ceiling
    differences: pd.DataFrame  # each model against the first, on the pairs where they differ most
    different_pairs: dict[str, list[tuple[str, str]]]
    items: dict[str, pd.DataFrame]  # by measure: what is correlated, for people and each model
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Agreement of {', '.join(self.fits)} with {self.people!r}>"


def against_people(
    table: TableLike,
    people: "Source | Sorts | Similarity",
    models: Accounts,
    arguments: Mapping[str, Any] | None = None,
    *,
    drop_unmatched: bool = False,
    resamples: int = 1000,
    seed: int = 0,
    max_systems: int | None = None,
    **options: Any,
) -> Agreement:
    """Compute the measures of Shafto et al. (2011) for each account.

    Args:
        table, arguments: As in `compare`.
        people: Anything that `read_sorts` takes, or the result of `read_similarity`.
        models: Programs, procedures or finished fits. The first is tested against the others.
        drop_unmatched: Leave out people's objects that the table lacks, and do not refuse them.
        resamples: Of the participants, for the intervals.
        max_systems: A limit for the programs that can have more, as in Experiment 1.
        options: Passed to `fit` where a model cannot be enumerated.
    """
    table = read_table(table)
    people = people if isinstance(people, Similarity) else read_sorts(people)
    resamples = whole_number("resamples", resamples, 100, 100_000)
    seed = checked_seed(seed)
    theirs, ours, notes = match_objects(people.objects, table.objects, drop_unmatched)
    if (
        isinstance(people, Sorts)
        and len(set(people.participants)) * len(ours) ** 2 > 2 * _MAX_COUNTS
    ):
        raise InputError(f"Participants times pairs of objects can be at most {_MAX_COUNTS:,}.")
    fits = fit_accounts(table, models, arguments, seed, max_systems, options)
    accounts = {name: Prediction.of(each, ours) for name, each in fits.items()}
    measure = _of_ratings if isinstance(people, Similarity) else _of_sorts
    found = measure(people, theirs, accounts, notes)  # type: ignore[arg-type]
    notes += [
        f"{name} did not converge, so do not rely on its figures. {each.diagnostics.verdict}"
        for name, each in fits.items()
        if not each.diagnostics.converged
    ]

    objects = tuple(table.objects[place] for place in ours)
    items = {kind: _frame(kind, each, objects) for kind, each in found.items()}
    first, *others = fits
    pairs = found["pairs"]
    tests = [resampling.paired_test(pairs, first, name, resamples, seed) for name in others]
    # The sorts compared were picked for their total, which sets their halves against each other.
    ceilings = {k: resampling.noise_ceiling(x, seed) for k, x in found.items() if k != "sorts"}
    correlations = _correlations(found, fits, resamples, seed)
    if correlations["r"].isna().any():
        notes.append("A correlation is not known where people's values or a model's do not vary.")
    if (correlations.loc["pairs", "r"] < 0).all():
        notes.append("No model agrees with people at all. If these are distances, reverse them.")
    return Agreement(
        table,
        people,
        fits,
        correlations,
        pd.DataFrame.from_dict(ceilings, "index", columns=["split_half", "ceiling"]),
        pd.DataFrame(tests).set_index("model") if tests else pd.DataFrame(),
        {n: list(items["pairs"].index[resampling.most_different(pairs, first, n)]) for n in others},
        items,
        tuple(notes),
    )


def _of_sorts(
    people: Sorts, columns: list[int], accounts: dict[str, Prediction], notes: list[str]
) -> dict[str, Measure]:
    piles = np.array([in_order(sort) for sort in people.piles[:, columns]])
    who = pd.factorize(np.array(people.participants), sort=True)[0]
    notes += people.remarks
    if who.max() + 1 < resampling.LEAST_PEOPLE:
        notes.append(f"Intervals and ceilings need {resampling.LEAST_PEOPLE} participants.")
    found = {"pairs": measures.pair_measure(piles, who, accounts)}
    if np.isnan(found["pairs"].observed()).all():
        raise InputError("No sort places two of the table's objects.")
    if partial_sorts := int((piles == UNPLACED).any(1).sum()):
        notes.append(f"{partial_sorts:,} sorts leave some object out, and count only for pairs.")
    if partial_sorts == len(piles):
        return found
    sorts = measures.sort_measure(piles, who, accounts)
    if (sorts.counts.sum(0) > 1).sum() < 2:
        notes.append("Too few sorts were made more than once to compare their frequencies.")
    else:
        found["sorts"] = sorts
        if rare := [name for name, scores in sorts.predicted.items() if np.isnan(scores).any()]:
            notes.append(
                f"Some of the sorts compared are too rare under {', '.join(rare)} for their log "
                "probability to be known from the draws."
            )
    return {**found, "categories": measures.size_measure(piles, who, accounts)}


def _of_ratings(
    people: Similarity, columns: list[int], accounts: dict[str, Prediction], notes: list[str]
) -> dict[str, Measure]:
    pairs = np.triu_indices(len(columns), 1)
    values = people.values[np.ix_(columns, columns)][pairs]
    rated = ~np.isnan(values)
    if len(np.unique(values[rated])) < 2:
        raise InputError("The similarities of the table's objects do not vary.")
    notes.append("A similarity matrix has no participants, so there are no intervals or ceiling.")
    low, high = values[rated].min(), values[rated].max()
    if low < 0 or high > 1:
        values = (values - low) / (high - low)
        notes.append(
            f"The similarities were rescaled from their own range, {low:g} to {high:g}, onto 0 to "
            "1."
        )
    if len(accounts) > 1:
        notes.append("The paired test reads similarities as probabilities, which they need not be.")
    predicted = {name: account.pairs() for name, account in accounts.items()}
    counts = np.nan_to_num(values)[None], rated[None].astype(float)
    return {"pairs": Measure(list(zip(*pairs, strict=True)), *counts, predicted)}


def _correlations(
    found: dict[str, Measure], fits: dict[str, TableFit], resamples: int, seed: int
) -> pd.DataFrame:
    rows = []
    for kind, measure in found.items():
        scores = _fisher_z(measure, measure.observed())
        margins = resampling.margins(measure, partial(_fisher_z, measure), resamples, seed)
        for name, z, margin in zip(fits, scores, margins, strict=True):
            r, *ends = np.tanh([z, *(z + margin)])
            rows.append((kind, name, r, *ends, fits[name].diagnostics.converged))
    frame = pd.DataFrame(rows, columns=["measure", "model", "r", "low", "high", "converged"])
    return frame.set_index(["measure", "model"])


def _fisher_z(measure: Measure, observed: np.ndarray) -> list[float]:
    each = [correlation(observed, predicted) for predicted in measure.predicted.values()]
    return np.arctanh(np.clip(each, -1 + 1e-12, 1 - 1e-12)).tolist()


def _frame(kind: str, measure: Measure, objects: tuple[str, ...]) -> pd.DataFrame:
    if kind == "pairs":
        index = pd.MultiIndex.from_tuples([(objects[a], objects[b]) for a, b in measure.items])
    elif kind == "sorts":
        names = [named_groups(np.array(sort), objects) for sort in measure.items]
        index = pd.Index(names, tupleize_cols=False)
    else:
        index = pd.Index(measure.items)
    return pd.DataFrame({PEOPLE: measure.observed(), **measure.predicted}, index)
