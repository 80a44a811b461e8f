"""A move of your own, and how to validate it: python inference/own_move.py

A move is a pure function (key, target, state) -> (state, MoveInfo). One that accepts by
`target.log_joint` is right for any program that has no `overlap`.
"""

import jax
import jax.numpy as jnp

import ppl_crosscat as cc


def _follow_a_neighbour(key, target, state, correct):
    """Move one object, in one feature's system, to the category of another object."""
    n_objects, n_features = state.categories.shape[1], len(state.systems)
    feature_key, object_key, accept_key = jax.random.split(key, 3)
    system = state.systems[jax.random.randint(feature_key, (), 0, n_features)]
    mover, neighbour = jax.random.permutation(object_key, n_objects)[:2]
    sort = state.categories[system]
    new = state.replace(categories=state.categories.at[system, mover].set(sort[neighbour]))

    # A category is proposed in proportion to its other members. No move leads back to a
    # category that has been emptied, so that is never accepted.
    others = jnp.arange(n_objects) != mover
    forward, back = (jnp.sum(others & (sort == sort[index])) for index in (neighbour, mover))
    hastings = jnp.log(back / forward) if correct else 0.0
    log_ratio = target.log_joint(new) - target.log_joint(state) + hastings
    accept = jnp.log(jax.random.uniform(accept_key)) < log_ratio
    kept = jax.tree.map(lambda a, b: jnp.where(accept, a, b), new, state)
    return kept, cc.MoveInfo(proposed=1, accepted=accept)


def follow_a_neighbour(key, target, state):
    return _follow_a_neighbour(key, target, state, correct=True)


def without_hastings_term(key, target, state):
    """A typical mistake. Chains that use it still pass every test of convergence."""
    return _follow_a_neighbour(key, target, state, correct=False)


def main():
    for move in (follow_a_neighbour, without_hastings_term):
        result = cc.check("crosscat", moves=[cc.gibbs_objects, cc.gibbs_features, move])
        print(cc.describe_check(result), end="\n\n")


if __name__ == "__main__":
    main()
