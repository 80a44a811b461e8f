"""Regenerate the model results of Shafto et al. (2011), as figures and a table of claims.

    python inference/papers/cross_categorization.py OUT [PART ...]

The parts animals, instruments and people read public data from PPL_CROSSCAT_DATA.
"""

import bugs
import domains
import extensions
import people
from claims import run

PARTS = {
    "bugs": bugs.study,
    "dimensions": extensions.dimensions,
    "limits": extensions.limits,
    "animals": domains.animals,
    "instruments": domains.instruments,
    "people": people.study,
}


if __name__ == "__main__":
    run(PARTS, __doc__)
