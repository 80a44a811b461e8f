"""Deliberate mistakes in the moves, to show that the statistical tests would catch them."""

from ppl_crosscat.tables.blocked import features as blocked_features
from ppl_crosscat.tables.blocked import objects as blocked_objects
from ppl_crosscat.tables.blocked import target
from ppl_crosscat.tables.collapsed.moves import (
    category_splits,
    features,
    jump,
    swaps,
    system_splits,
)
from ppl_crosscat.tables.posterior.seating import Seating


def _no_hastings_term(patch):
    patch.setattr(features, "_log_acceptance", lambda prior, fit, old, new: prior[new] - prior[old])


def _no_proposal_probability(patch):
    patch.setattr(category_splits, "_log_term", lambda split, merged: 0.0)


def _new_groups_too_likely(patch):
    weights = Seating.weights
    patch.setattr(Seating, "weights", lambda own: (x := weights(own))._replace(open=1.5 * x.open))


def _no_merged_sort_probability(patch):
    patch.setattr(system_splits, "_log_split_proposal", lambda sorts, deal, _: sorts + deal)


def _no_picking_probability(patch):
    patch.setattr(jump, "_log_picking", lambda picked, n_members: 0.0)


def _half_the_ratio(patch):
    accepts = swaps._accepts
    patch.setattr(swaps, "_accepts", lambda uniform, log_ratio: accepts(uniform, log_ratio / 2))


MISTAKES = {
    "swap_pairs": _half_the_ratio,
    "split_merge_systems": _no_merged_sort_probability,
    "jump_systems": _no_picking_probability,
    "metropolis_features": _no_hastings_term,
    "split_merge_categories": _no_proposal_probability,
    "gibbs_features": _new_groups_too_likely,
    "gibbs_objects": _new_groups_too_likely,
}


def no_anchors(patch):
    choose = target.BlockedTarget.choose

    def anyone_may_join(self, rng, system, own, weights, anchors, ranks):
        return choose(self, rng, system, own, weights, anchors * (anchors > 1), ranks)

    patch.setattr(target.BlockedTarget, "choose", anyone_may_join)


def _alone_too_likely(patch):
    alone = blocked_objects._stand_alone
    patch.setattr(
        blocked_objects, "_stand_alone", lambda *given: alone(*given[:-1], given[-1] + 0.7)
    )


def _no_dealing_probability(patch):
    deal = target.BlockedTarget.deal
    patch.setattr(
        target.BlockedTarget, "deal", lambda *given, **named: (deal(*given, **named)[0], 0.0)
    )


def _replacing(module, name, value):
    return lambda patch: patch.setattr(module, name, lambda *_: value)


# A move, the case on which it is tried, and the mistake.
BLOCKED_MISTAKES = {
    "alone too likely": ("blocked_objects", "Pitman-Yor", _alone_too_likely),
    "no picking": (
        "batched_category_splits",
        "column",
        _replacing(blocked_objects, "_log_picking", 0),
    ),
    "no dealing": ("resort_objects", "column", _no_dealing_probability),
    "no correction": (
        "screened_features",
        "ten trials",
        _replacing(blocked_features, "_log_correction", 0),
    ),
    "no sides": (
        "batched_system_splits",
        "Pitman-Yor",
        _replacing(blocked_features, "_log_dealing", 0),
    ),
}
