"""One of our chains on one planted table, as a default fit would start it."""

import json
import os
import sys
import time

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

from timing import race

import ppl_crosscat as cc
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.workflow.samplers import table_sampler


def chain(truth, seed, _):
    """Reading the table and the program is on the clock. Seeds take a fit's four chains in turn."""
    began = time.process_time()
    model = read_program(cc.crosscat, cc.read_table(truth.values), {})
    sampler = table_sampler(model)
    own = sampler.chain(sampler.start(seed, seed % 4))
    while True:
        draw = own.here()
        yield time.process_time() - began, draw.systems, draw.categories
        began = time.process_time()
        own.sweep(sampler.moves)


if __name__ == "__main__":
    # The first run compiles, and the second repeats it exactly.
    cold, compiled = race(chain, cap=120), race(chain)
    json.dump({**compiled, "with_compiling": cold["seconds"]}, sys.stdout)
