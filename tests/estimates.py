"""The evidence from a fit that has been made already."""

from ppl_crosscat.runner.evidence import estimate_evidence
from ppl_crosscat.runner.rounds import RunOptions
from ppl_crosscat.workflow.samplers import estimator_for


def evidence_from(fit, target_error):
    return estimate_evidence(estimator_for(fit, RunOptions()), fit, target_error)
