"""The CPU time of each command, on a small and a large input that nothing was tuned on.

    python -m benchmarks.commands [--only record inspect …] [--keep FOLDER]

Both inputs are a linear policy in an ONNX file, and a target that gives some readings in degrees.
Later commands read what earlier ones wrote, so `--only` needs a folder that was kept.
"""

import argparse
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.processes import cost_of
from tail_dist.yaml_text import to_yaml


@dataclass(frozen=True)
class Input:
    id: str
    in_degrees: range
    log_steps: int
    training_steps: int


INPUTS = {
    "small": Input("MountainCarContinuous-v0", range(1), 500, 1000),
    "large": Input("HumanoidStandup-v5", range(5, 22), 10_000, 4000),
}
HERE = "workers=0 tracking=false"
CALL = (
    "import tail_dist; from tail_dist.config.reading import read_data; "
    "tail_dist.adapt(**read_data('run.yaml'), workers=0, tracking=False, out='call')"
)
FIRST_PAGE = """
import os, signal, subprocess, sys, time, urllib.request
command = [sys.executable, "-m", "tail_dist", "ui", "--port=5917"]
server = subprocess.Popen(command, start_new_session=True)
while server.poll() is None:
    try:
        urllib.request.urlopen("http://127.0.0.1:5917")
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
        sys.exit()
    except OSError:
        time.sleep(0.2)
sys.exit(1)
"""
WITHOUT_INPUT = ("help", "demo")
COMMANDS = {
    "help": "-m tail_dist --help",
    "demo": "-m tail_dist demo cache=false",
    "record": "-m tail_dist record run.yaml log.csv --policy policy.onnx --seed 0 "
    "--steps {log_steps} --episode-steps 200",
    "inspect": "-m tail_dist inspect log.csv",
    "adapt": "-m tail_dist adapt run.yaml out=live",
    "adapt-here": f"-m tail_dist adapt run.yaml {HERE} out=here",
    "adapt-log": f"-m tail_dist adapt run.yaml target=log.csv {HERE} out=logged",
    "call": f'-c "{CALL}"',
    "load": "-c \"import tail_dist; tail_dist.load('here')\"",
    "explain": "-m tail_dist explain here",
    "evaluate": "-m tail_dist evaluate here --episodes 3",
    "export": "-m tail_dist export here --force",
    "sync": "-m tail_dist sync here",
    "ui": f"-c {shlex.quote(FIRST_PAGE)}",
    "sweep": "-m tail_dist sweep sweep.yaml workers=0 out=swept",
    "train-source": "-m tail_dist train-source run.yaml out=trained "
    "'policy={{train: {{max_steps: {training_steps}}}}}'",
}


def prepare(folder: Path, given: Input) -> None:
    env = gym.make(given.id)
    (size,), (actions,) = env.observation_space.shape, env.action_space.shape
    # The car pushes the way it rolls. The humanoid flails, which takes as long as standing up.
    weights = np.random.default_rng(0).normal(size=(size, actions)) / size
    weights = np.float32([[0], [1000]] if size == 2 else weights)
    nodes = helper.make_node("MatMul", ["x", "w"], ["y"]), helper.make_node("Tanh", ["y"], ["a"])
    shown, sent = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, width])
        for name, width in (("x", size), ("a", actions))
    )
    constants = [numpy_helper.from_array(weights, "w")]
    graph = helper.make_graph(nodes, "policy", [shown], [sent], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "policy.onnx")
    fault = {"kind": "scale", "factor": float(np.degrees(1)), "channels": list(given.in_degrees)}
    config = {
        "policy": "policy.onnx",
        "source": given.id,
        "target": {"distortions": [fault]},
        "max_episode_steps": 200,
        "score_episodes": 0,
        "check_policy": False,
        "cache": False,
    }
    (folder / "run.yaml").write_text(to_yaml(config))
    sweep = {"parameters": {"seed": [0, 1]}}
    (folder / "sweep.yaml").write_text(to_yaml(config | {"sweep": sweep}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument("--keep", type=Path, help="a folder for the inputs and the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).absolute()
        for name, given in INPUTS.items():
            prepare(root / name, given)
        print("| | small | large | ratio | largest process |\n" + "| --- " * 5 + "|")
        for command in options.only:
            small, *large = (
                cost_of(shlex.split(COMMANDS[command].format(**vars(INPUTS[name]))), root / name)
                for name in (["small"] if command in WITHOUT_INPUT else INPUTS)
            )
            cells = [f"{small.cpu:.1f} s", "", "", f"{small.gigabytes:.1f} GB"]
            for cpu, _, gigabytes in large:
                cells[1:] = f"{cpu:.1f} s", f"{cpu / small.cpu:.1f}×", f"{gigabytes:.1f} GB"
            print(f"| {command} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
