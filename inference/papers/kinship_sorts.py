"""The paper's accounts, ranked by the evidence of 85 people's sorts of kinship terms.

PPL_CROSSCAT_DATA=FOLDER python inference/papers/kinship_sorts.py [MODEL...]
"""

import sys

from claims import public
from people import MODELS, kinship_table

import ppl_crosscat as cc

if __name__ == "__main__":
    models = sys.argv[1:] or MODELS
    comparison = cc.compare(kinship_table(), models, sorts=public("kinship/sorts.csv"))
    print(cc.describe_comparison(comparison))
    for name, result in comparison.evidence.items():
        noise = f"; noise {result.learned().at['noise', 'mean']:.2f}" if result.reliable else ""
        print(f"{name}: {result.seconds:.0f} s{noise}")
