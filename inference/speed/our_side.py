"""One of our chains on one planted table, as a default fit would start it."""

import json
import os
import sys
import time

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

from timing import race

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.runner.chains import Chains
from ppl_crosscat.tables.paths import choose_moves


def chain(truth, seed, _):
    """Reading the table and the program is on the clock. Seeds take a fit's four chains in turn."""
    began = time.process_time()
    model = read_program(cc.crosscat, cc.read_table(truth.values), {})
    own = Chains(model, choose_moves(None, model), seed, 4).members[seed % 4]
    while True:
        draw = own.here()
        yield time.process_time() - began, draw.systems, draw.categories
        began = time.process_time()
        own.skip(1)


if __name__ == "__main__":
    # The first run compiles, and the second repeats it exactly.
    cold, compiled = race(chain, cap=120), race(chain)
    json.dump({**compiled, "with_compiling": cold["seconds"]}, sys.stdout)
