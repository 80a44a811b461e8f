"""An error for any of a fit's probabilities, from the spread between its chains."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from ppl_crosscat.errors import ConvergenceWarning, InputError
from ppl_crosscat.tables.result import TableFit

Answer = TypeVar("Answer", pd.Series, pd.DataFrame)


def error_between_chains(fit: TableFit, question: Callable[[TableFit], Answer]) -> Answer:
    """The standard error of `question(fit)`, from putting the question to each chain alone.

    It gives a Series or DataFrame of probabilities or means, as `lambda fit: fit.same_system()`
    does. An entry that a chain lacks counts as 0. The error is 0 for an exact fit, and NaN for
    one chain.
    """
    if not isinstance(fit, TableFit):
        raise InputError(f"This needs a fit to a table, and not a {type(fit).__name__}.")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        whole, n_chains = question(fit), fit.settings.chains
        if not isinstance(whole, pd.Series | pd.DataFrame):
            raise InputError(f"The question must give a Series or DataFrame, not {type(whole)}.")
        if fit.exact is not None or n_chains == 1:
            return whole * (np.nan if fit.exact is None else 0.0)
        answers = (question(_alone(fit, chain)) for chain in range(n_chains))
        squares = sum((own.reindex_like(whole).fillna(0) - whole) ** 2 for own in answers)
    return np.sqrt(squares / (n_chains * (n_chains - 1)))


def _alone(fit: TableFit, chain: int) -> TableFit:
    run = replace(fit.run, draws=fit.run.draws[chain : chain + 1])
    return replace(fit, run=run, settings=replace(fit.settings, chains=1))
