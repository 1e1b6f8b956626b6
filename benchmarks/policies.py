"""What a call of a policy or a map costs, and what an exported policy earns without this package.

python benchmarks/policies.py calls FOLDER_OF_ZOO_POLICIES
python benchmarks/policies.py map
python benchmarks/policies.py exported RUN PYTHON
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np

from tail_dist.config import read_config
from tail_dist.envs.distortions import truth
from tail_dist.episodes import ObservationLayout
from tail_dist.maps import AffineMap, UndoMap
from tail_dist.maps.storage import load_map, save_map
from tail_dist.policies.adapted import AdaptedPolicy
from tail_dist.policies.loading import load_policy
from tail_dist.rollout.spaces import action_spec, observation_layout

ZOO = {
    "ppo-CartPole-v1": "CartPole-v1",
    "ppo-Hopper-v3": "Hopper-v5",
    "sac-HalfCheetah-v3": "HalfCheetah-v5",
}
EPISODES = 10

WITHOUT_US = """
import importlib.util, json, sys
import gymnasium, numpy as np, onnxruntime

assert importlib.util.find_spec("tail_dist") is None, "this Python has tail-dist"
graph, task, weight, bias, episodes = json.load(sys.stdin)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(graph, options)
env, weight = gymnasium.make(task), np.array(weight)
dtype = "float64" if "double" in session.get_inputs()[0].type else "float32"
returns = []
for seed in range(episodes):
    (observation, _), total, ended = env.reset(seed=seed), 0.0, [False]
    while not any(ended):
        distorted = (weight @ observation + bias).astype(dtype)
        action = session.run(None, {"observation": distorted[None]})[0][0]
        observation, reward, *ended, _ = env.step(action)
        total += float(reward)
    returns.append(total)
print(json.dumps(returns))
"""


def calls(folder: Path) -> None:
    """One observation through our loader, and through Stable-Baselines3's `predict`."""
    from stable_baselines3 import PPO, SAC

    for name, task in ZOO.items():
        env, path = gym.make(task), folder / f"{name}.zip"
        layout = observation_layout(env.observation_space)
        policy = load_policy(path, layout, action_spec(env.action_space))
        stand_ins = {"observation_space": env.observation_space, "action_space": env.action_space}
        stand_ins |= {"learning_rate": 0, "lr_schedule": None, "clip_range": 0.2, "buffer_size": 1}
        model = (PPO if name.startswith("ppo") else SAC).load(path, custom_objects=stand_ins)
        observation, _ = env.reset(seed=0)
        ours, theirs = (
            min(timeit.repeat(call, timer=time.process_time, number=100, repeat=30)) * 1e4
            for call in (
                partial(policy.act, layout.flatten(observation)[None]),
                partial(model.predict, observation, deterministic=True),
            )
        )
        print(f"{name:20} {ours:5.1f} µs against {theirs:5.1f} µs: {theirs / ours:.1f}×")


def map_calls() -> None:
    """One observation through a loaded affine map, and through bare NumPy."""
    rng = np.random.default_rng(0)
    for size, dtype in product((4, 17, 105), ("float64", "float32")):
        weight, bias, x = (
            rng.normal(size=(size, size)),
            rng.normal(size=size),
            rng.normal(size=size),
        )
        layout = ObservationLayout.vector(size, dtype)
        with tempfile.TemporaryDirectory() as folder:
            save_map(UndoMap(AffineMap(weight, bias), layout, layout), Path(folder))
            undo = load_map(Path(folder))
        names = {"undo": undo, "W": weight, "b": bias, "x": x.astype(dtype)}
        ours, bare = (
            min(timeit.repeat(code, timer=time.process_time, number=5000, globals=names)) * 200
            for code in ("undo(x)", "W @ x + b")
        )
        print(f"{size:3} × {dtype}: {ours:.2f} µs against {bare:.2f} µs: {ours / bare:.1f}×")


def exported(run: Path, python: str) -> None:
    """For a run whose target is a Gymnasium id with affine distortions of its observations."""
    config, undo = read_config(run / "config.yaml", []), load_map(run)
    target = config.full_target.maker()()
    adapted = AdaptedPolicy(
        config.policy[0].load(undo.source, action_spec(target.action_space)), undo
    )
    returns = []
    for seed in range(EPISODES):
        (observation, _), total, ended = target.reset(seed=seed), 0.0, [False]
        while not any(ended):
            action, _ = adapted.predict(observation, deterministic=True)
            observation, reward, *ended, _ = target.step(action)
            total += float(reward)
        returns.append(total)
    _show("adapted policy", returns)

    forward = truth(target).forward
    bias = forward(np.zeros(undo.source.size))
    weight = (forward(np.eye(undo.source.size)) - bias).T
    for flags in ([], ["--float32"]):
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "tail_dist", "export", run, "--out", out, *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            task = [
                f"{out}/adapted.onnx",
                config.source.id,
                weight.tolist(),
                bias.tolist(),
                EPISODES,
            ]
            printed = subprocess.check_output(
                [python, "-I", "-c", WITHOUT_US], input=json.dumps(task), text=True
            )
        _show(" ".join(["adapted.onnx", *flags]), json.loads(printed))


def _show(name: str, returns: list[float]) -> None:
    error = np.std(returns, ddof=1) / len(returns) ** 0.5
    print(f"{name:24} {np.mean(returns):8.1f} ± {error:.1f} over {len(returns)} episodes")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("calls").add_argument("folder", type=Path)
    commands.add_parser("map")
    further = commands.add_parser("exported")
    further.add_argument("run", type=Path)
    further.add_argument("python", help="one with onnxruntime and the task, and no tail-dist")
    arguments = vars(parser.parse_args())
    {"calls": calls, "map": map_calls, "exported": exported}[arguments.pop("command")](**arguments)
