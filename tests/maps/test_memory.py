"""Chains, recalls and echoes, against their definitions written out over whole episodes."""

import gymnasium as gym
import numpy as np
import pytest

from tail_dist.episodes import ActionSpec, Episode, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import (
    ActionMap,
    AffineMap,
    Chain,
    ChannelMap,
    Clip,
    Echo,
    Recall,
    UndoMap,
    Wrap,
)
from tail_dist.maps.storage import load_map, save_map
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.rollout.requests import Drive, EpisodeRequest
from tail_dist.rollout.runner import Role, Runner
from tests.chains import (
    BOX,
    ECHOES,
    MAPS,
    REWIRED,
    WIDE,
    affine,
    episode_for,
    follow,
    undo_map,
    vector,
)

RNG = np.random.default_rng(0)
SHOWN, CHOSEN = RNG.normal(size=(12, 6)), RNG.normal(size=(12, 3))


def late(values, steps, padding):
    return np.concatenate([np.tile(padding, (steps, 1)), values[:-steps]])


def test_an_observation_is_widened_with_its_past_and_the_chosen_actions():
    undo = UndoMap(Recall(2, actions=2), vector(24), vector(6), actions=BOX)
    past = [late(SHOWN, steps, SHOWN[0]) for steps in (1, 2)]
    actions = [late(CHOSEN, steps, np.zeros(3)) for steps in (1, 2)]
    expected = np.hstack([SHOWN, *past, *actions])
    np.testing.assert_array_equal(follow(undo, SHOWN, CHOSEN)[0], expected)
    np.testing.assert_array_equal(undo.mapped(Episode(SHOWN, CHOSEN[:-1])), expected)


def test_discrete_actions_are_recalled_as_chosen_and_one_hot():
    relabel, chosen = ActionMap(np.array([2, 3, 1]), start=1), np.array([1, 3, 2, 2])
    undo = UndoMap(Recall(0, actions=1), vector(9), vector(6), relabel)
    undone, sent = follow(undo, SHOWN[:4], chosen)
    assert undone[:, 6:].tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert sent.tolist() == [2, 1, 3, 3]
    np.testing.assert_array_equal(undo.mapped(Episode(SHOWN[:4], sent[:-1])), undone)


def test_an_action_chain_recalls_its_own_input_the_choices_and_the_observation():
    first, last, transform = affine(3, 3), affine(3, 15), affine(6, 6)
    chain = Chain([first, Recall(1, actions=1, observation=True), last])
    sent = follow(UndoMap(transform, vector(6), vector(6), chain), SHOWN, CHOSEN)[1]
    past = [late(values, 1, np.zeros(3)) for values in (first(CHOSEN), CHOSEN)]
    np.testing.assert_allclose(sent, last(np.hstack([first(CHOSEN), *past, transform(SHOWN)])))


def test_wrap_and_clip():
    wrap = Wrap(np.array([0, 2]), np.array([-180.0, 0]), np.array([360.0, 1]))
    clip = Clip(np.array([-np.inf, 0, 0]), np.array([np.inf, 500, 1]))
    assert Chain([wrap, Chain([clip])])(np.array([350, 720, -0.25])).tolist() == [-10, 500, 0.75]


def test_an_action_map_with_any_factor_has_an_inverse():
    scaled = ActionMap(np.array([2, 0, 1]), np.array([0.25, -3, 2]), np.array([1.0, 0, -2]))
    np.testing.assert_allclose(scaled.inverse()(scaled(CHOSEN)), CHOSEN)
    assert scaled([1, 1, 1]).tolist() == [1.25, -3, 0]


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_stored_whole_and_rows_do_not_mix(name, tmp_path):
    undo = MAPS[name]
    chosen = episode_for(undo, (12,))[1]
    save_map(undo, tmp_path)
    together = follow(
        load_map(tmp_path), np.stack([SHOWN, -SHOWN], 1), np.stack([chosen, chosen[::-1]], 1)
    )
    for found, expected in zip(together, follow(undo, SHOWN, chosen), strict=True):
        np.testing.assert_allclose(found[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("name", MAPS)
def test_a_log_of_what_was_sent_gives_what_the_policy_saw(name):
    undo = MAPS[name]
    chosen = episode_for(undo, (12,))[1]
    undone, sent = follow(undo, SHOWN, chosen)
    np.testing.assert_allclose(undo.mapped(Episode(SHOWN, sent[:-1])), undone, atol=1e-5)


@pytest.mark.parametrize("waits", [(1, 1, 1), (2, 0, 2), (0, 1, 2)])
def test_a_log_of_actions_that_were_held_back_tells_all_but_the_last_choices(waits):
    picks = AffineMap(np.eye(9)[np.arange(3) + 3 * np.array(waits)], np.zeros(3))
    wiring = ActionMap(np.array([1, 2, 0]), np.array([2.0, -1, 1]), np.array([0, 0.5, 0]))
    changes = AffineMap(np.hstack([np.eye(3), -np.eye(3)]), np.zeros(3))
    acting = Chain([Recall(2), picks, Recall(1), changes, wiring])
    undo = UndoMap(Recall(0, 1), vector(9), vector(6), acting)
    undone, sent = follow(undo, SHOWN, CHOSEN)
    np.testing.assert_allclose(undo.mapped(Episode(SHOWN, sent[:-1]))[:-2], undone[:-2], atol=1e-9)


def test_a_log_behind_an_action_map_with_no_inverse_is_refused():
    twice = ChannelMap(np.array([0, 1, 1]), np.ones(3), np.zeros(3), 3)
    with pytest.raises(InputError, match="no inverse"):
        UndoMap(Recall(0, 1), vector(9), vector(6), twice).mapped(Episode(SHOWN, CHOSEN[:-1]))


def test_calls_that_could_share_state_are_errors():
    undo = MAPS["estimator"]
    for call, given in ((undo, SHOWN[0]), (undo.transform, SHOWN), (undo.action, CHOSEN[0])):
        with pytest.raises(InputError, match=r"undo.start\(\)"):
            call(given)
    running = undo.start()
    running(SHOWN[0])
    with pytest.raises(InputError, match="after each observation"):
        running(SHOWN[1])
    running.action(CHOSEN[0])
    with pytest.raises(InputError, match="batch"):
        running(SHOWN)


@pytest.mark.parametrize("feeds_back", ["chosen", "sent"])
@pytest.mark.parametrize("running", [False, True])
def test_the_policy_sees_its_own_action_whichever_is_fed_back(feeds_back, running):
    rewired = ActionMap(np.array([1, 2, 0]), np.array([2.0, -1, 1]), np.array([0, 0.5, 0]))
    # The target lacks the source's first channel, so its echoes lie one place earlier.
    shift = ChannelMap(np.array([0, 0, 1, 2, 3, 4, 5]), np.arange(7.0).clip(0, 1), np.zeros(7), 6)
    echoes = [Echo(1 + 3 * lag + at, at, lag + 1, 0.5, 1) for lag in (0, 1) for at in range(3)]
    undo = UndoMap(shift, vector(7), vector(6), rewired, echoes)
    for _episode in range(2):
        loop, fed_back, own = undo.start() if running else undo, np.zeros(6), np.zeros(6)
        for chosen in CHOSEN:
            seen = loop(np.float32(0.5 * fed_back + 1))
            np.testing.assert_allclose(seen[1:], 0.5 * own + 1, atol=1e-6)
            sent = loop.action(chosen)
            fed_back = np.r_[chosen if feeds_back == "chosen" else sent, fed_back[:3]]
            own = np.r_[chosen, own[:3]]
    np.testing.assert_allclose(undo(SHOWN[0]), shift(SHOWN[0]), atol=1e-6)


def test_an_estimator_gets_the_same_input_whichever_action_is_fed_back():
    back = REWIRED.inverse()
    wiring = ChannelMap(
        np.r_[2, 0, 1, 3 + back.index], np.r_[1, 1, 1, back.sign], np.r_[0, 0, 0, back.offset], 6
    )
    undo = undo_map(Chain([wiring, Recall(2), affine(6, 18)]), REWIRED, echoes=ECHOES)
    own, sent = (
        np.c_[SHOWN[:, :3], late(fed, 1, np.zeros(3))] for fed in (CHOSEN, REWIRED(CHOSEN))
    )
    np.testing.assert_array_equal(follow(undo, own, CHOSEN)[0], follow(undo, sent, CHOSEN)[0])


def test_no_echo_is_written_into_channels_that_are_yet_to_be_put_in_order():
    reverse = ChannelMap(np.arange(6)[::-1], np.ones(6), np.zeros(6), 12)
    chain = Chain([ChannelMap.identity(6), Recall(1), reverse])
    for action_map in (REWIRED, WIDE):
        undone = follow(undo_map(chain, action_map, echoes=ECHOES), SHOWN, CHOSEN)[0]
        np.testing.assert_array_equal(undone[:, :3], SHOWN[:, :2:-1])


class Counts:
    """A recurrent policy."""

    def act(self, observations, state=None, rng=None):
        counts = [1 + (row or 0) for row in state or [None] * len(observations)]
        return np.tanh(observations[:, :3] / np.c_[counts]), counts


@pytest.mark.parametrize("name", ["estimator", "echoes"])
def test_predict_keeps_each_row_s_memory_in_its_state(name):
    def alone(shown):
        running, state = MAPS[name].start(), None
        for one in shown:
            chosen, state = Counts().act(running.observation(one)[None], state)
            yield running.action(chosen[0])

    shown = np.stack([SHOWN, -SHOWN], axis=1)
    shown[0, :, 3:] = 0
    adapted, state, sent = AdaptedPolicy(Counts(), MAPS[name]), None, []
    for step, batch in enumerate(shown):
        actions, state = adapted.predict(batch, state, np.array([step == 0, step in (0, 5)]))
        sent.append(actions)
    np.testing.assert_allclose(np.array(sent)[:, 0], list(alone(shown[:, 0])))
    np.testing.assert_allclose(np.array(sent)[5:, 1], list(alone(shown[5:, 1])))


def test_the_runner_gives_each_episode_a_memory_of_its_own():
    class First:
        def act(self, observations, state=None, rng=None):
            return observations[:, :1], None

    layout = ObservationLayout.vector(3)
    one_late = Chain([Recall(1), AffineMap(np.eye(3, 6, 3), np.zeros(3))])
    drive = Drive(
        First(), UndoMap(one_late, layout, layout, actions=ActionSpec(low=(-2,), high=(2,)))
    )
    runner = Runner(lambda: gym.make("Pendulum-v1"), Role.SOURCE)
    for episode in runner.run([EpisodeRequest(drive, 5 + seed, seed) for seed in range(3)]):
        shown = episode.observations[:-1, :1]
        np.testing.assert_allclose(episode.actions, late(shown, 1, shown[0]))
