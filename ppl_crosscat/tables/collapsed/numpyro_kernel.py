"""The sampler as a kernel for NumPyro's `MCMC`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from ppl_crosscat.data.table import Table
from ppl_crosscat.errors import InputError, whole_number
from ppl_crosscat.language.execution import Program
from ppl_crosscat.language.reading import read_program
from ppl_crosscat.loops import fusing
from ppl_crosscat.tables.collapsed.moves.catalogue import find_moves
from ppl_crosscat.tables.collapsed.uncollapse import site_values
from ppl_crosscat.tables.posterior.builder import target_of
from ppl_crosscat.tables.posterior.moves import Move, sweep
from ppl_crosscat.tables.posterior.posterior import Posterior
from ppl_crosscat.tables.posterior.state import Slots, State, dispersed_starts, scattered

_SINGLE_PRECISION_OBJECTS = 1000


class KernelState(NamedTuple):
    position: tuple[State, Array]  # with the key that will fill in the other sites
    log_joint: Array
    n_systems: Array
    rng_key: Array


class CollapsedKernel(MCMCKernel):
    """Collapsed moves for `MCMC(CollapsedKernel(program), ...).run(key, table, **arguments)`.

    The samples hold every latent site of the program: sticks and cell parameters are drawn
    from their conditional posterior. That costs more than a sweep, so a step makes `sweeps`
    of them. `log_joint` and `n_systems` are extra fields. `MCMC` cannot grow its arrays, so a
    chain that needs more groups than the program has sticks stops with an error.
    """

    sample_field = "position"
    default_fields = ("log_joint", "n_systems")

    def __init__(
        self, model: Program, moves: Sequence[Move | str] | None = None, sweeps: int = 10
    ) -> None:
        self.model, self._moves = model, find_moves(moves)
        self._sweeps = whole_number("sweeps", sweeps, 1)

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any,
        model_args: tuple,
        model_kwargs: dict,
    ) -> KernelState:
        if init_params is not None:
            raise InputError("CollapsedKernel starts its chains dispersed; omit init_params.")
        if len(model_args) != 1 or not isinstance(model_args[0], Table):
            raise InputError("Call run(key, read_table(...)), and pass other arguments by name.")
        (table,) = model_args
        if len(table.objects) > _SINGLE_PRECISION_OBJECTS and jnp.result_type(float) != np.float64:
            raise InputError(
                f"Above {_SINGLE_PRECISION_OBJECTS:,} objects the moves need double precision. "
                "Call numpyro.enable_x64() first."
            )
        self._read = read = read_program(self.model, table, model_kwargs)
        if read.own or read.departure:
            raise InputError(
                "CollapsedKernel runs no sites of the program's own, Known, Attention or "
                "overlap(). Use fit()."
            )
        sticks = read.systems.n_sticks, read.categories.n_sticks
        slots = Slots(*map(min, Posterior(read).most_slots, sticks))
        # A new partial each time, or JAX would reuse its trace of a family that has changed.
        with jax.ensure_compile_time_eval():
            self._target = jax.jit(partial(target_of))(Posterior(read).builder())

        n_objects, n_features = table.shape

        def start(key: Array) -> KernelState:
            key, style, scatter = jax.random.split(key, 3)
            groups = jax.random.choice(style, dispersed_starts(n_objects, n_features, slots))
            uniforms = jax.random.uniform(scatter, (n_features + slots.systems * n_objects,))
            return self._record(key, scattered(uniforms, groups, n_features, slots).canonical())

        return jax.jit(start if is_prng_key(rng_key) else jax.vmap(start))(rng_key)

    def sample(self, state: KernelState, model_args: tuple, model_kwargs: dict) -> KernelState:
        # The moves loop over the groups in use, which vmap would only slow down.
        return self._step(state) if is_prng_key(state.rng_key) else lax.map(self._step, state)

    @fusing()
    def _step(self, state: KernelState) -> KernelState:
        key, sweep_key = jax.random.split(state.rng_key)
        position, tally = lax.scan(
            lambda position, key: sweep(self._moves, key, self._target, position),
            state.position[0],
            jax.random.split(sweep_key, self._sweeps),
        )
        short = tally[..., 2:].any((0, 1))
        report = partial(jax.debug.callback, self._refuse)
        lax.cond(short.any(), report, lambda _: None, short)
        return self._record(key, position.canonical())

    def _record(self, key: Array, state: State) -> KernelState:
        key, site_key = jax.random.split(key)
        return KernelState(
            (state, site_key), self._target.log_joint(state), state.systems.max() + 1, key
        )

    def _refuse(self, short: np.ndarray) -> None:
        for level, is_short in zip((self._read.systems, self._read.categories), short, strict=True):
            if is_short:
                raise InputError(
                    f"Site {level.site!r} needs more than its {level.n_sticks} sticks. Raise "
                    "them with partition(..., sticks=), or use fit(), which has no such limit."
                )

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict) -> Callable:
        def latent_sites(position: tuple[State, Array]) -> dict[str, Array]:
            values_key, rest_key = jax.random.split(position[1])
            values = site_values(values_key, self._read, self._target, position[0])
            # Running the program fills in what remains, such as missing cells.
            program = handlers.seed(handlers.substitute(self.model, values), rest_key)
            sites = handlers.trace(program).get_trace(*model_args, **model_kwargs)
            # Handing the cells on to Predictive would make it echo them, so they are left out.
            return {
                name: site["value"]
                for name, site in sites.items()
                if site["type"] in ("sample", "deterministic")
                and not site.get("is_observed")
                and name not in [block.site for block in self._read.blocks]
            }

        return latent_sites
