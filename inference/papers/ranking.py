"""Where a sort stands among an account's predictions for a bug set."""

import numpy as np
from claims import Claim

THREE, TWO, PROTOTYPES = "123-456-78", "1247-3568", "1234-5678"
SPLITS = ["1247-38-56", "12-3568-47"]
HIGH = 3


def rank(found, sort):
    return int((found > found[sort]).sum()) + 1


def placed(found, *sorts):
    return "; ".join(f"{sort}: {found[sort]:.3f}, rank {rank(found, sort)}" for sort in sorts)


def ranks(subject, paper, found, sorts, within, cause=""):
    agrees = all(rank(found, sort) <= within for sort in sorts)
    return Claim(subject, paper, placed(found, *sorts), agrees, cause)


def pairs_of(found):
    return found.same_category().to_numpy()[np.triu_indices(8, 1)]
