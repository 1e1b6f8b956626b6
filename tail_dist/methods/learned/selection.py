"""Choosing the simplest family of maps that the steps allow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tail_dist.maps import AffineMap
from tail_dist.methods.learned.candidate import Candidate
from tail_dist.methods.learned.objective import Objective
from tail_dist.methods.learned.search import EXPLAINED, fitted, is_close
from tail_dist.methods.learned.uncertainty import standard_errors
from tail_dist.methods.learned.whitening import moving
from tail_dist.methods.source.knowledge import Source

NEAR = 0.03
"""In deviations: what the model's own errors can move a channel by."""


def select(source: Source, objective: Objective, leads: Sequence[Candidate]) -> Candidate:
    """One of the leads, or one with some rows made plain copies.

    Single steps decide. Over a stretch the model's own errors add up, and any number would pay.
    """
    single, (wiring, *dense) = Objective(objective.model, objective.steps), leads
    # What a dense map gains beyond the model's own precision is the model's error.
    is_spare = moving(single.steps.after) & ~wiring.affine.weight.any(axis=0)
    if single.misfit(wiring) * len(single.smooth) < EXPLAINED and not is_spare.any():
        leads = [wiring]
    elif dense and not is_close(single, wiring, dense[0]):
        leads = dense
    simpler = [
        fitted(source, objective, each, 4)
        for lead in leads
        for each in _pruned(source, single, lead)
    ]
    # Errors that persist, as with other physics, are more easily fitted away.
    best = min(leads, key=single)
    surcharge = min(10 * single.misfit(best), 2) * bool(single.persistence(best).mean() > 0)
    return min([*simpler, *leads], key=lambda each: single(each) + surcharge * each.price)


def _pruned(source: Source, objective: Objective, lead: Candidate) -> Iterator[Candidate]:
    """With the rows that are nearly plain copies made exact, by a bold and a careful measure."""
    seen, weight = objective.steps.observations, lead.affine.weight
    outputs, rows = lead.affine(seen), np.arange(len(weight))
    is_fed = moving(outputs)
    index = np.where(is_fed, np.abs(weight * seen.std(axis=0)).argmax(axis=1), rows % seen.shape[1])
    copies = np.eye(seen.shape[1])[index] * np.where(weight[rows, index] < 0, -1, 1)[:, None]
    distances = np.sqrt(np.mean((seen @ copies.T - outputs) ** 2, axis=0)) / source.spread[1]
    # Where most channels changed places, nothing says that a silent one kept its own.
    distances[~is_fed & (np.sum((index == rows) & is_fed) < 0.3 * is_fed.sum())] = np.inf
    reach = distances / (NEAR + 3 * standard_errors(source, objective, lead).value.clip(max=0.1))
    # One row of many can be near a copy by chance. Only a pattern is worth a bold guess.
    reach = reach if np.mean(reach < 1) >= 0.3 else distances / (NEAR / 10)
    for chosen in dict.fromkeys(tuple(reach < bound) for bound in (3, 1, 0.3)):
        if not (is_copy := np.array(chosen)).any():
            continue
        # The rows that are left may mix among their own channels alone, or draw on all.
        for columns in (~copies[is_copy].any(axis=0), True)[: 1 + lead.free.all()]:
            kept = np.where(is_copy[:, None], copies, weight * columns)
            bias = ~is_copy * (outputs.mean(axis=0) - kept @ seen.mean(axis=0))
            yield replace(
                lead, affine=AffineMap(kept, bias), free=lead.free & columns & ~is_copy[:, None]
            )
