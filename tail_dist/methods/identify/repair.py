"""From a hypothesis to its undo map."""

import numpy as np

from tail_dist.faults import Hypothesis
from tail_dist.maps import ActionMap, Chain, Clip, Operation, UndoMap, fused
from tail_dist.methods.identify.objective import Objective
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.verify.verdict import Judge


def repair_of(judge: Judge, hypothesis: Hypothesis, objective: Objective) -> UndoMap:
    """In closed form, with an estimator for what that leaves, if a simulator can train one."""
    source = judge.source
    inverse = inverse_of(source, hypothesis)
    needs_estimator = any(fault.needs_estimator for fault in hypothesis)
    if not (needs_estimator and source.is_live and all(fault.keeps_time for fault in hypothesis)):
        return inverse
    from tail_dist.methods.identify.estimator import with_estimator

    return with_estimator(judge, hypothesis, inverse, objective)


def inverse_of(source: Source, hypothesis: Hypothesis) -> UndoMap:
    """All that can be undone in closed form. With no faults, it is the exact identity."""
    repairs = [fault.repair() for fault in hypothesis]
    observations = [step for repair in repairs[::-1] for step in repair.observations]
    actions: list[Operation] = [step for repair in repairs for step in repair.actions]
    action_map = fused(actions) if actions else None
    if isinstance(action_map, ActionMap) and source.is_live and _excess(source, action_map) > 0:
        spec = source.domain.actions
        action_map = Chain([action_map, Clip(np.array(spec.low), np.array(spec.high))])
    return source.undo_map(fused(observations or [source.identity]), action_map)


def is_cut_short(source: Source, undo: UndoMap) -> bool:
    """Whether the declared range cuts off the repair of an action that the policy takes."""
    chain = undo.action_map
    if not (isinstance(chain, Chain) and isinstance(chain.operations[-1], Clip)):
        return False
    sent = chain.operations[0](np.concatenate([each.actions for each in source.reference]))
    return bool((np.abs(sent - source.domain.actions.clip(sent)) > 1e-3).any())


def _excess(source: Source, action_map: ActionMap) -> float:
    """How far what the policy does would go past the declared range, with some room to spare."""
    spec, used = source.domain.actions, source.used_actions
    sent = action_map(spec.clip(used.centre + 2 * used.radius * np.array([[-1], [1]])))
    return float(np.abs(sent - spec.clip(sent)).max())
