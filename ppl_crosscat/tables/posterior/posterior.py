"""A model's posterior over solutions: how they are held, scored and drawn."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from jax.typing import ArrayLike

from ppl_crosscat.data.table import Table
from ppl_crosscat.language.model import Model, per_model
from ppl_crosscat.tables.posterior import cell_scores, generating
from ppl_crosscat.tables.posterior.builder import TargetBuilder
from ppl_crosscat.tables.posterior.cells.group import Room
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.posterior.learning import Position
from ppl_crosscat.tables.posterior.scoring.plan import plans_of
from ppl_crosscat.tables.posterior.state import Slots, State, in_slots, with_room

Result = TypeVar("Result")

_CHUNK = 2_000_000


class Posterior:
    """That of plain partitions. `Attention` and `overlap` have subclasses of their own."""

    builder_type: ClassVar[type[TargetBuilder]] = TargetBuilder
    draws_type: ClassVar[type[Draws]] = Draws
    extra_work = 0.0  # in a sweep, as a multiple of `cell_work`
    can_enumerate = True
    # To be compiled, with a `builder`.
    draw_prior: Callable = staticmethod(generating.draw_prior)
    draw_table: Callable = staticmethod(generating.draw_table)
    score_cells: Callable = staticmethod(cell_scores.score_cells)

    def __init__(self, model: Model, room: Room | None = None) -> None:
        """With a `room`, its states and its target are padded."""
        self.model, self.room = model, room

    def padded(self) -> Self:
        """In shapes that other tables share, unless the program's own sites would see that."""
        plain = self.model.own is None and not self.model.departure
        return type(self)(self.model, Room.around(*self.model.table.shape)) if plain else self

    def changed(self, **changes: Any) -> Self:
        """That of the model with other fields."""
        return type(self)(replace(self.model, **changes))

    def builder(self, any_table: bool = False) -> TargetBuilder:
        """With `any_table`, it also serves other cells than the model's own."""
        return _builder_of(self.model, self.builder_type, any_table)

    @cached_property
    def cell_work(self) -> float:
        """Roughly proportional to the time of scoring every cell of a solution in whole arrays."""
        model, width = self.model, binary_width(self.model.table)
        nodes = max(1 if plan.radices else math.prod(plan.nodes) for plan in plans_of(model))
        return len(model.table.objects) * (width * max(1, nodes / 4) + 50) + 10 * width

    @cached_property
    def sweep_work(self) -> float:
        """Roughly proportional to the time of a collapsed sweep, on any machine: 0.1 us a unit."""
        model, (n_objects, n_features) = self.model, self.model.table.shape
        pairs = zip(plans_of(model), model.parts.families, strict=True)
        row = sum(len(plan.columns) * plan.cost(family, n_objects) for plan, family in pairs)
        fused = n_objects * (row + 50) / 10 + 4 * n_features
        fused *= 1 if model.by_system is None else 2
        return fused + self.cell_work * (model.learns / 2 + model.weighed + self.extra_work)

    @property
    def most_slots(self) -> Slots:
        """Slots that cannot run out."""
        return self.most_groups if self.room is None else Slots(*self.room[::-1])

    @property
    def most_groups(self) -> Slots:
        counts = zip(self.model.table.shape[::-1], self.model.parts[:2], strict=True)
        return Slots(*(min(n_items, prior.max_groups or n_items) for n_items, prior in counts))

    @cached_property
    def likely_slots(self) -> Slots:
        """Slots that the prior seldom fills. Sorts are drawn from it often, and get more room."""
        prior, n_objects = self.model.parts.categories, len(self.model.table.objects)
        # With a floor, the usual range of concentrations shares its compiled code.
        needed = Slots(self._likely_systems(), max(16, prior.likely_groups(n_objects, 1e-5, 64)))
        usual = 16 if n_objects <= 512 else 32 if n_objects <= 1024 else 64
        least = Slots(0, 0) if self.room is None else Slots(16, usual)
        return least.holding(needed, self.most_slots)

    def _likely_systems(self) -> int:
        return self.model.parts.systems.likely_groups(len(self.model.table.features), 0.1, 16)

    def slots_for(self, draws: Draws, least: Slots | None = None) -> Slots:
        used = Slots(int(draws.n_systems.max()), int(draws.n_categories.max()))
        return (least or Slots(0, 0)).holding(used, self.most_slots)

    def with_room(self, attempt: Callable[[Slots], tuple[Result, ArrayLike]]) -> Result:
        """For work on many draws from the prior, some of which have many systems."""
        likely, most = self.likely_slots, self.most_slots
        return with_room(attempt, likely.holding(Slots(16, 0), most), most)[0]

    def state_of(self, draws: Draws, slots: Slots) -> Any:
        """Solutions, with any leading axes, as compiled code holds them."""
        return in_slots(draws.systems, draws.categories, slots, self.room, draws.system_values)

    def draws_of(self, state: Any, log_joint: Any) -> Draws:
        """The inverse, for canonical states."""
        n_objects, n_features = self.model.table.shape
        systems, categories = np.asarray(state.systems), np.asarray(state.categories)
        draws = Draws.from_slots(systems[..., :n_features], categories[..., :n_objects], log_joint)
        if state.system_values is None:
            return draws
        values = np.take_along_axis(np.asarray(state.system_values), systems[..., None], -2)
        return replace(draws, system_values=values)

    def start_from(self, state: State) -> Any:
        """A state with these partitions."""
        systems, sites = np.asarray(state.systems), self.model.by_system
        values = None if sites is None else np.tile(sites.usual, (len(systems), 1))
        return in_slots(systems, np.asarray(state.categories), state.slots, self.room, values)

    def in_chunks(self, draws: Draws) -> Iterator[Position]:
        """A row of draws. The last chunk is filled up, so that one shape is compiled."""
        n_draws, slots = len(draws.log_joint), self.slots_for(draws)
        size = int(np.clip(_CHUNK // self.cell_work, 1, min(250, n_draws)))
        for start in range(0, n_draws, size):
            chunk = draws[np.arange(start, start + size) % n_draws]
            yield Position(self.state_of(chunk, slots), chunk.free)


def binary_width(table: Table) -> float:
    """Its features, in binary ones. Each has as many statistics as the one with most."""
    depth = max(len(column.levels) or 3 for column in table.columns.values())
    return len(table.features) * max(1, depth / 2)


@per_model
def _builder_of(model: Model, kind: type[TargetBuilder], any_table: bool) -> TargetBuilder:
    return kind(model, plans_of(model, True) if any_table else plans_of(model))
