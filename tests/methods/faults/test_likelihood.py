import numpy as np
import pytest
from scipy import stats

from tail_dist.methods.identify.likelihood import DEGREES_OF_FREEDOM, Likelihood
from tail_dist.methods.identify.replays import until_fall

CARRY = np.array([[0.9, -0.4, 0.0], [0.4, 0.8, 0.0], [0.0, 0.0, 0.0]])


def drifts(rng, count, steps=60, noise=0.3):
    """(steps, count, 1, 3) errors that follow e(t) = e(t−1) CARRY + noise."""
    errors = noise * rng.standard_normal((steps, count, 1, 3))
    for step in range(1, steps):
        errors[step] += errors[step - 1] @ CARRY
    return errors


@pytest.fixture
def likelihood():
    rng = np.random.default_rng(0)
    return Likelihood.of(drifts(rng, 1)[:, 0], np.ones(3), drifts(rng, 200), drifts(rng, 4))


def test_the_stand_ins_tell_how_an_error_carries_on_and_how_much_is_new(likelihood):
    np.testing.assert_allclose(likelihood.carry, CARRY, atol=0.06)
    np.testing.assert_allclose(np.median(likelihood.variance), 0.3**2, rtol=0.15)


def test_small_errors_cost_what_students_t_says(likelihood):
    replay = likelihood.logged[:, None] + drifts(np.random.default_rng(1), 1, noise=0.05)
    errors = (likelihood.logged - replay[:, 0]) / likelihood.deviation
    errors[1:] -= errors[:-1] @ likelihood.carry
    t = stats.t(DEGREES_OF_FREEDOM, scale=np.sqrt(likelihood.variance))
    expected = (t.logpdf(0) - t.logpdf(errors)).sum(axis=(0, 1))
    np.testing.assert_allclose(likelihood.losses(replay), expected, rtol=1e-9)


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_the_weighted_residuals_give_the_gradient_of_the_loss(likelihood, noise):
    rng = np.random.default_rng(2)
    replay = likelihood.logged[:, None] + drifts(rng, 1, noise=noise)
    pull = likelihood.weights(replay) * likelihood.residuals(replay)
    nudge = 1e-6 * (replay - likelihood.logged[:, None] + rng.standard_normal(replay.shape))
    moved = likelihood.residuals(replay + nudge) - likelihood.residuals(replay - nudge)
    rise = likelihood.losses(replay + nudge).sum() - likelihood.losses(replay - nudge).sum()
    assert (pull * moved).sum() == pytest.approx(rise, rel=0.05)


def test_a_replay_that_falls_is_no_evidence_from_there_on(likelihood):
    states = likelihood.best.copy()
    states[12:] = states[12] + 100
    shown = until_fall(states, states, np.array([len(states) - 1]))
    assert np.isfinite(shown[:13]).all() and np.isnan(shown[13:]).all()
    np.testing.assert_allclose(
        likelihood.residuals(shown)[13:], likelihood.residuals(likelihood.best)[13:]
    )


def test_a_replay_that_ends_with_its_short_episode_has_not_fallen():
    states = np.arange(51.0).clip(max=41)[:, None, None, None].repeat(2, axis=2)
    kept = np.isfinite(until_fall(states, states, np.array([41, 50]))).sum(axis=0).ravel()
    assert kept.tolist() == [42, 35]
