"""The general sampler's posteriors and evidences, against sums that share no code with it."""

import numpy as np
import pytest
from general_programs import CASES, TABLE, answers, assert_posterior

import ppl_crosscat as cc
from ppl_crosscat.workflow.hypotheses import Hypothesis


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_posterior_and_the_evidence(name):
    program, scores = CASES[name]
    log_evidence, features, objects = answers(scores())
    found = cc.evidence(TABLE, Hypothesis.of(TABLE, program, {}, general=True), method="estimate")
    assert found.fit.settings.path[0].startswith("the general sampler")
    assert found.reliable and found.log_evidence == pytest.approx(log_evidence, abs=4 * found.error)
    assert_posterior(found.fit, features, objects)


def test_what_can_be_listed_is_exact():
    program, scores = CASES["linked"]
    log_evidence, _, objects = answers(scores())
    found = cc.evidence(TABLE, program)
    assert found.method == "exact" and found.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    np.testing.assert_allclose(found.fit.same_category(), objects, atol=1e-9)
    assert found.fit.best.log_joint == pytest.approx(max(scores().values()))
