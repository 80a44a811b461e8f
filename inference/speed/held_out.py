"""Hiding cells, and scoring what a side fills them with."""

import numpy as np
import pandas as pd


def hide(table, seed, share):
    """True at about that share of the known cells."""
    return table.observed & (np.random.default_rng(seed).random(table.shape) < share)


def losses(table, hidden, filled):
    """Of each hidden cell, indexed by whether it is among the "labels" or the "numbers".

    A wrong label loses 1, and a number its absolute error in standard deviations of its column.
    """
    whole = table.to_frame()
    measured = np.broadcast_to(whole.columns.isin(table.of_kind("number")), table.shape)
    misses = np.abs(filled.to_numpy(float) - table.values)
    if np.isnan(misses[hidden]).any():
        raise ValueError(f"Some hidden cells of {table.name} were not filled.")
    spreads = whole.std().where(lambda spread: spread > 0, 1).to_numpy()
    kinds = pd.Index(np.where(measured, "numbers", "labels")[hidden], name="kind")
    return pd.Series(np.where(measured, misses / spreads, misses > 0)[hidden], kinds)
