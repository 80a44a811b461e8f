"""Regenerate the model results of Vong et al. (2013), and set the learners against published data.

    python inference/papers/sampling_assumptions.py OUT [PART ...]

All parts but the first read public data from PPL_CROSSCAT_DATA. Those values were read from
published figures, and are not the authors' data files.
"""

import group_means
import learners
import two_categories
from claims import run

PARTS = {
    "predictions": learners.predictions,
    "means": group_means.study,
    "individuals": learners.individuals,
    "tightening": two_categories.tightening,
    "contest": two_categories.contest,
}

if __name__ == "__main__":
    run(PARTS, __doc__)
