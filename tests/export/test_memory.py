"""Chains and maps with memory give the same in every export and wrapper."""

import warnings

import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from tail_dist.envs import UndoDistortion, VectorUndoDistortion
from tail_dist.errors import InputError
from tail_dist.export.numpy_code import numpy_code
from tail_dist.export.onnx_maps import action_map_onnx, map_onnx
from tail_dist.export.onnx_policies import adapted_onnx
from tail_dist.export.sb3 import VecUndoDistortion
from tail_dist.maps import ActionMap, ChannelMap
from tail_dist.maps.storage import save_map
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.heads import Bounded, Categorical
from tail_dist.policies.mlp import Dense, Mlp
from tail_dist.policies.network import assemble
from tail_dist.report.mlflow_model import save_model
from tests.chains import BOX, ECHOES, MAPS, REWIRED, Noise, affine, episode_for, follow, undo_map


def executed(undo):
    namespace = {}
    exec(numpy_code(undo), namespace)
    return namespace


@pytest.mark.parametrize("name", [name for name in MAPS if name != "echoes"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_numpy_code(name, batch):
    undo, code = MAPS[name], executed(MAPS[name])
    shown, chosen = episode_for(undo, (20, *batch))
    for _episode in range(2):
        observe = code["start"]() if undo.has_memory else code["undo"]
        act = observe.action if undo.has_memory else code["action"]
        for one, action, undone, sent in zip(
            shown, chosen, *follow(undo, shown, chosen), strict=True
        ):
            np.testing.assert_allclose(observe(one), undone, atol=1e-6)
            np.testing.assert_allclose(act(action), sent, strict=True)


def test_numpy_code_refuses_calls_that_could_share_state():
    code = executed(MAPS["estimator"])
    with pytest.raises(RuntimeError, match="start"):
        code["undo"](np.zeros(6))
    running = code["start"]()
    running(np.zeros(6))
    with pytest.raises(RuntimeError, match="after each observation"):
        running(np.zeros(6))


@pytest.mark.parametrize("feeds_back", ["chosen", "sent"])
def test_numpy_code_takes_either_action_back(feeds_back):
    code = executed(MAPS["echoes"])
    for _episode in range(2):
        actions = dict.fromkeys(["chosen", "sent"], np.zeros(3))
        for shown, chosen in zip(*episode_for(MAPS["echoes"], (5,)), strict=True):
            undone = code["undo"](np.r_[shown[:3], actions[feeds_back]])
            np.testing.assert_allclose(undone[3:], actions["chosen"], atol=1e-6)
            actions = {"chosen": chosen, "sent": code["action"](chosen)}


@pytest.mark.parametrize("name", MAPS)
def test_the_two_graphs_hand_one_state_round(name):
    undo = MAPS[name]
    shown, chosen = episode_for(undo, (20, 2))
    observing = onnxruntime.InferenceSession(map_onnx(undo))
    acting = undo.takes_actions and onnxruntime.InferenceSession(action_map_onnx(undo))
    state = [np.zeros((2, own.shape[1]), np.float32) for own in observing.get_inputs()[1:]]
    for one, action, undone, sent in zip(shown, chosen, *follow(undo, shown, chosen), strict=True):
        found, *state = observing.run(
            None, dict(zip(["observation", "state_0"], [one, *state], strict=False))
        )
        np.testing.assert_allclose(found, undone, atol=1e-5)
        if acting:
            found, *state = acting.run(
                None, dict(zip(["action", "state_0"], [action, *state], strict=False))
            )
            np.testing.assert_allclose(found, sent, atol=1e-5)


@pytest.mark.parametrize(("name", "batch"), [("filter", ()), ("discrete", ()), ("actions", (2,))])
def test_the_mlflow_model_keeps_the_memory_in_its_state(name, batch, tmp_path):
    from mlflow.pyfunc import load_model

    undo = MAPS[name]
    save_map(undo, tmp_path / "map")
    save_model(tmp_path / "map", tmp_path / "model")
    model, states = load_model(str(tmp_path / "model")), [None, None]
    shown, chosen = episode_for(undo, (10, *batch))
    for one, action, undone, sent in zip(shown, chosen, *follow(undo, shown, chosen), strict=True):
        # Two episodes take turns with one model.
        seen = [model.predict({"observation": one, "state": state}) for state in states]
        steps = [model.predict({"action": action, "state": each["state"]}) for each in seen]
        states = [step["state"] for step in steps]
        np.testing.assert_allclose([each["undone"] for each in seen], [undone] * 2, atol=1e-6)
        np.testing.assert_allclose([step["sent"] for step in steps], [sent] * 2)
    for stateless in (one, {"observation": one}, {"action": action, "state": None}):
        with pytest.raises(InputError, match="This map has memory"):
            model.predict(stateless)
    if undo.takes_actions:
        with pytest.raises(InputError, match="after each observation"):
            model.predict({"observation": one, "state": seen[0]["state"]})


def test_a_loop_that_drops_the_state_is_told():
    adapted = AdaptedPolicy(small_policy(Bounded(BOX)), MAPS["filter"])
    with warnings.catch_warnings(action="error"):
        for _ in range(20):
            adapted.predict(np.zeros(6), episode_start=True)
    with pytest.warns(UserWarning, match="unless the state is handed back"):
        for _ in range(20):
            adapted.predict(np.zeros(6))


def small_policy(head):
    layer = affine(3, 6)
    return assemble([], Mlp((Dense.from_torch(layer.weight, layer.bias, "tanh"),)), head)


@pytest.mark.parametrize("name", ["filter", "estimator", "discrete", "echoes", "actions"])
def test_the_graph_with_the_policy_acts_as_predict_does(name):
    undo = MAPS[name]
    policy = small_policy(Categorical(start=1) if name == "discrete" else Bounded(BOX))
    session = onnxruntime.InferenceSession(adapted_onnx(undo, policy))
    adapted, state = AdaptedPolicy(policy, undo), None
    memory = np.zeros(session.get_inputs()[1].shape, np.float32)
    shown = episode_for(undo, (20, 1))[0]
    shown[0, :, 3:] = 0
    for one in shown:
        action, memory = session.run(None, {"observation": one, "state_0": memory})
        expected, state = adapted.predict(one, state, deterministic=True)
        np.testing.assert_allclose(action, expected, atol=1e-5)


def test_the_graph_with_the_policy_needs_no_state_where_its_own_action_is_undone_as_it_is():
    order = ActionMap(REWIRED.index, np.ones(3), np.zeros(3))
    back = ChannelMap(np.r_[0, 1, 2, 3 + order.inverse().index], np.ones(6), np.zeros(6), 6)
    content = adapted_onnx(undo_map(back, order, echoes=ECHOES), small_policy(Bounded(BOX)))
    assert [own.name for own in onnxruntime.InferenceSession(content).get_inputs()] == [
        "observation"
    ]


def alone(lane, episodes):
    """What one lane shows and is sent when each episode has a map of its own."""
    env, seen = Noise(lane), []
    for _ in range(episodes):
        running, over = MAPS["actions"].start(), False
        seen.append(running(env.reset()[0]))
        while not over:
            shown, _, over, *_ = env.step(running.action(np.tanh(seen[-1][:3])))
            seen.append(running(shown))
    return seen


def test_the_gymnasium_wrapper():
    env, seen = UndoDistortion(Noise(0), MAPS["actions"]), []
    for _ in range(2):
        seen.append(env.reset()[0])
        for _ in range(3):
            seen.append(env.step(np.tanh(seen[-1][:3]))[0])
    np.testing.assert_allclose(seen, alone(0, 2), atol=1e-5)


@pytest.mark.parametrize("mode", [*AutoresetMode, "Stable-Baselines3"])
def test_lanes_that_end_at_different_steps_keep_their_own_memory(mode):
    makers = [lambda: Noise(0), lambda: Noise(1)]
    if is_sb3 := isinstance(mode, str):
        env = VecUndoDistortion(DummyVecEnv(makers), MAPS["actions"])
    else:
        env = VectorUndoDistortion(SyncVectorEnv(makers, autoreset_mode=mode), MAPS["actions"])
    latest = env.reset() if is_sb3 else env.reset()[0]
    seen = [[own] for own in latest]
    for _ in range(15):
        latest, _, ended, *_, info = env.step(np.tanh(latest[:, :3]))
        for lane, own in enumerate(seen):
            if ended[lane] and (is_sb3 or mode is AutoresetMode.SAME_STEP):
                own.append(
                    info[lane]["terminal_observation"] if is_sb3 else info["final_obs"][lane]
                )
            own.append(latest[lane])
        if mode is AutoresetMode.DISABLED and ended.any():
            latest = env.reset(options={"reset_mask": ended})[0]
            for lane in np.flatnonzero(ended):
                seen[lane].append(latest[lane])
    for lane, own in enumerate(seen):
        np.testing.assert_allclose(own[:12], alone(lane, 3)[:12], atol=1e-5)
