"""What single steps say of a learned map. Episodes can look right behind a wrong one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from tail_dist.episodes import Episode
from tail_dist.maps import AffineMap, ChannelMap, Transform, UndoMap
from tail_dist.maps.findings import Findings
from tail_dist.methods.learned.candidate import as_taken
from tail_dist.methods.learned.estimate import Estimate
from tail_dist.methods.learned.paired import CLOSE, Pairs
from tail_dist.methods.learned.whitening import moving
from tail_dist.methods.source.knowledge import Source
from tail_dist.methods.source.transitions import Transitions
from tail_dist.methods.verify.assessment import PREDICTION, UNEXPLAINED, Review
from tail_dist.methods.verify.verdict import Judge
from tail_dist.rollout.requests import Drive, EpisodeRequest

TOLERATED_PREDICTION_ERROR = 0.3
TOLERATED_DRIFT = 0.15
"""How far the trial's steps may move the map, in deviations."""
TIGHT = 0.06
"""A misfit and a drift under which the map and the physics are right to the model's precision."""
REHEARSALS = 8


def review_of(
    judge: Judge, estimate: Estimate, episodes: Sequence[Episode], drift: float | None = None
) -> Review:
    """`drift` is how far a fit to these steps moved the map."""
    source, label = judge.source, judge.source.structure.label
    errors, objections, doubts = prediction_errors(source, estimate, episodes), [], []
    if is_unexplained(errors):
        objections.append(UNEXPLAINED)
    elif drift is not None and drift > TOLERATED_DRIFT:
        objections.append("The last episodes still changed the map. Give it more target steps.")
    if dead := _dead(source, estimate.transform, episodes, is_unexplained(errors)):
        objections.insert(0, f"Nothing in the target carries {label(dead)}. Check the sensors.")
    findings = Findings(
        dead=dead,
        undetermined=tuple(np.setdiff1d(estimate.undetermined, dead).tolist()),
        source_mean=tuple(source.spread[0].tolist()),
        source_deviation=tuple(source.usual_states.std(axis=0).tolist()),
    )
    if (own := estimate.uncertainty) is not None:
        scale, offset = tuple(own.scale.tolist()), tuple(own.offset.tolist())
        findings = replace(findings, scale_error=scale, offset_error=offset)
    if findings.undetermined and not objections and _doubt_matters(judge, estimate):
        doubts.append(
            f"The steps did not determine {label(findings.undetermined)}, on which the policy "
            "may depend. Add target steps in which actions move them, or check them by hand."
        )
    is_tight = drift is not None and max(drift, estimate.misfit) < TIGHT
    return Review(findings, objections, {PREDICTION: errors}, is_tight, doubts=doubts)


def is_unexplained(errors: Mapping[str, float]) -> bool:
    return bool(errors) and errors["after"] - errors["source"] > TOLERATED_PREDICTION_ERROR


def prediction_errors(
    source: Source, estimate: Estimate, episodes: Sequence[Episode]
) -> dict[str, float]:
    """The error of the source's prediction: for its own steps, with no map, and behind this one.

    A source with no randomness predicts whole episodes, and the error is in deviations. Otherwise
    the model predicts one step, and the error is a share of what a random action moves.
    """
    if not episodes:
        return {}
    episodes = as_taken(episodes, estimate.actions)
    maps = ({"before": source.nothing} if source.nothing else {}) | {"after": estimate.transform}
    if source.is_repeatable:
        pairs = Pairs(source, episodes)
        errors = {name: float(pairs.misses(each).mean()) for name, each in maps.items()}
        if errors["after"] < CLOSE or not len(source.dynamics.smooth):
            return {"source": 0.0} | errors
    if not len((model := source.dynamics).smooth):
        return {}
    own, random, steps = (
        Transitions.of(each, source.actions).thinned(4000)
        for each in (source.reference, source.random, episodes)
    )
    motion = (model.states(random.after) - model.states(random.before)).norm(dim=1).mean()

    def error(transform: Transform, steps: Transitions) -> float:
        before, after = (model.states(transform(each)) for each in (steps.before, steps.after))
        misses = model.misses(before, torch.tensor(steps.actions).float(), after)
        return float(misses.norm(dim=1).mean() / motion)

    return {"source": error(source.identity, own)} | {
        name: error(each, steps) for name, each in maps.items()
    }


def _dead(
    source: Source, transform: Transform, episodes: Sequence[Episode], is_poor: bool
) -> tuple[int, ...]:
    """Channels that stand still behind the map, though they move in nearly every source episode."""
    if not episodes:
        return ()
    seen, deviation = np.concatenate([each.observations for each in episodes]), source.spread[1]
    longest, alive = max(each.steps for each in episodes), moving(seen)
    ranges = np.array(
        [np.ptp(each.head(longest).observations, axis=0) for each in source.reference]
    )
    is_needed = np.mean(ranges > 0.05 * deviation, axis=0) > 0.9
    is_still = np.ptp(transform(seen), axis=0) < 1e-3 * deviation
    if is_poor and source.nothing is not None and alive.sum() < is_needed.sum():
        # A poor map can fill dead channels and starve live ones, so look at the target's own.
        is_still = ~alive
    elif isinstance(transform, ChannelMap) and not source.is_repeatable:
        # A live channel that feeds nothing may be a rare one's, with too few events to tell.
        has_spare = (alive & ~transform.as_affine().weight.any(axis=0)).any()
        is_still[source.dynamics.rare.numpy()] &= not has_spare
    return tuple(np.flatnonzero(is_needed & is_still).tolist())


def _doubt_matters(judge: Judge, estimate: Estimate) -> bool:
    """Whether the policy fails in the source behind maps as wrong as this one may be."""
    source, problem, errors = judge.source, judge.problem, estimate.uncertainty
    if errors is None or source.undo_map(estimate.transform, estimate.actions).is_identity:
        return False
    if not source.is_live:
        return True
    (mean, deviation), layout = source.spread, source.domain.observations
    rng = np.random.default_rng(4)
    held = estimate.transform(np.zeros(problem.target.observations.size))

    def request(policy: int) -> EpisodeRequest:
        mixing = rng.standard_normal((layout.size, layout.size)) / np.sqrt(layout.size) / deviation
        weight = np.eye(layout.size) + (errors.value.clip(max=2) * deviation)[:, None] * mixing
        bias = mean - weight @ mean + errors.offset * rng.standard_normal(layout.size)
        for rival in (rivals := errors.rivals + errors.lasting):
            if rng.random() < max(0.5, 1 / len(rivals)):
                weight, bias = rival.weight @ weight, rival(bias)
        weight[estimate.unfed], bias[estimate.unfed] = 0, held[estimate.unfed]
        undo = UndoMap(AffineMap(weight, bias), layout, layout)
        return EpisodeRequest.draw(Drive(policy, undo), problem.horizon, rng)

    def fails() -> bool:
        rehearsals = [
            source.domain.collect([request(policy) for _ in range(REHEARSALS)])
            for policy in range(len(problem.policies))
        ]
        return bool(judge.behaviour(rehearsals, False)[1])

    # Sound episodes fail the checks now and then, and these cost no target steps.
    return fails() and fails()
