"""How well one solution predicts each cell from all the others."""

import numpy as np
from scipy.special import logsumexp

from ppl_crosscat.language.known import UNKNOWN, Known
from ppl_crosscat.tables.posterior.forecasting import Forecast


def given_the_rest(forecast: Forecast, objects: slice) -> np.ndarray:
    """Each cell's log density, with its object's category summed out where the prior allows.

    Held in place, an outlier would have a category to itself and look ordinary there.
    """
    model, own = forecast.model, forecast.left_out(objects)
    if model.weighed or model.parts.systems.exchangeable() is None:
        return own
    rows, features = model.table.values[objects], np.arange(len(forecast.systems))
    places, each = forecast.shared.places(rows), np.arange(len(rows))
    listed = forecast.log_chances[places, :, features].swapaxes(1, 2) * (places >= 0)[:, None]
    scores, found = forecast.log_density(rows) + listed, np.empty_like(own)
    for system, (sort, sizes) in enumerate(zip(forecast.sorts, forecast.sizes, strict=True)):
        new, members = int(np.count_nonzero(sizes)), forecast.systems == system
        labels, mine = sort[objects], scores[:, : new + 1, members]
        mine[each, labels] = own[:, members]
        at_home = np.eye(new + 1, dtype=int)[labels]
        seats = forecast.seats(sizes[: new + 1] - at_home, new, system)
        prior = forecast.parts.categories
        if isinstance(prior, Known) and (prior.anchor is None or members[prior.anchor]):
            seats = np.where(np.array(prior.codes)[objects, None] == UNKNOWN, seats, at_home)
        with np.errstate(divide="ignore"):
            whole = (np.log(seats) + mine.sum(2))[..., None]
        found[:, members] = logsumexp(whole, 1) - logsumexp(whole - mine, 1)
    return found
