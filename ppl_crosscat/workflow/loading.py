"""Open a saved fit of any kind."""

import os

from ppl_crosscat.data.storage import read_tree
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.runner.sampler_fit import SamplerFit
from ppl_crosscat.tables.result import TableFit
from ppl_crosscat.workflow.samplers import saved_fit


def load(path: str | os.PathLike[str]) -> TableFit | TrialsFit | SamplerFit:
    """Open a saved fit. No code is run."""
    tree = read_tree(path)
    try:
        return saved_fit(tree)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None
