"""Open a saved fit of either kind."""

import os

from ppl_crosscat.data.storage import read_tree
from ppl_crosscat.errors import InputError
from ppl_crosscat.generalization import storage as trials_layout
from ppl_crosscat.generalization.result import TrialsFit
from ppl_crosscat.tables import storage as layout
from ppl_crosscat.tables.result import TableFit


def load(path: str | os.PathLike[str]) -> TableFit | TrialsFit:
    """Open a saved fit. No code is run."""
    tree = read_tree(path)
    try:
        if "trials" in tree:
            return TrialsFit(**trials_layout.from_saved(tree))
        return TableFit(**layout.from_saved(tree))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None
