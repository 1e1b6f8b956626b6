"""What one step of a map costs in CPU time, in Python and in C++: python benchmarks/maps.py.

A step is one observation of 48 channels and one action of 12, as on a quadruped.
"""

import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from tail_dist.episodes import ObservationLayout
from tail_dist.export.cpp_code import cpp_code
from tail_dist.export.numpy_code import numpy_code
from tail_dist.maps import ActionMap, AffineMap, Chain, ChannelMap, Echo, NeuralMap, Recall, UndoMap

CHANNELS, ACTIONS, HIDDEN, PAST = 48, 12, 160, 3
MAIN = """
#include <cstdio>
#include <ctime>
#include "undo.hpp"
int main() {
  tail_dist::Undo undo;
  float shown[48] = {}, undone[48], sent[12];
  volatile float noise = 0.5f;
  const int steps = 100000;
  const std::clock_t start = std::clock();
  for (int step = 0; step < steps; ++step) {
    shown[step % 48] = noise;
    undo.observation(shown, undone);
    undo.action(undone, sent);
    asm volatile("" : : "r"(undone), "r"(sent) : "memory");
  }
  std::printf("%f", 1e6 * (std::clock() - start) / CLOCKS_PER_SEC / steps);
}
"""


def maps() -> dict[str, UndoMap]:
    rng, layout = np.random.default_rng(0), ObservationLayout.vector(CHANNELS)

    def affine(outputs: int, inputs: int) -> AffineMap:
        return AffineMap(rng.normal(size=(outputs, inputs)) / inputs, rng.normal(size=outputs))

    wiring = ChannelMap(rng.permutation(CHANNELS), *rng.normal(size=(2, CHANNELS)), CHANNELS)
    order = ActionMap(rng.permutation(ACTIONS), *rng.normal(size=(2, ACTIONS)))
    echoes = [Echo(33 + action, action) for action in range(ACTIONS)]
    wide = (PAST + 1) * CHANNELS + PAST * ACTIONS
    layers = affine(HIDDEN, wide), *(affine(size, HIDDEN) for size in [HIDDEN] * 3 + [CHANNELS])
    estimator = Chain([wiring, Recall(PAST, PAST), NeuralMap(affine(CHANNELS, wide), layers)])
    return {
        "channels and actions": UndoMap(wiring, layout, layout, order),
        "with echoes": UndoMap(wiring, layout, layout, order, echoes),
        "with memory and a network": UndoMap(estimator, layout, layout, order, echoes),
    }


def in_python(observe, act) -> float:
    shown, chosen = np.ones(CHANNELS, np.float32), np.ones(ACTIONS, np.float32)
    times = timeit.repeat(
        lambda: (observe(shown), act(chosen)), timer=time.process_time, number=2000
    )
    return min(times) / 2000 * 1e6


def in_cpp(undo: UndoMap) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "undo.hpp").write_text(cpp_code(undo), encoding="utf-8")
        Path(folder, "main.cpp").write_text(MAIN)
        subprocess.run(["g++", "-std=c++17", "-O2", "main.cpp"], cwd=folder, check=True)
        return float(subprocess.check_output([Path(folder, "a.out")]))


if __name__ == "__main__":
    print(f"{'µs a step':28}{'package':>10}{'undo.py':>10}{'undo.hpp':>10}")
    for name, undo in maps().items():
        code: dict = {}
        exec(numpy_code(undo), code)
        ours = undo.start() if undo.has_memory else undo
        exported = code["start"]() if undo.has_memory else code["undo"]
        act = exported.action if undo.has_memory else code["action"]
        times = in_python(ours, ours.action), in_python(exported, act), in_cpp(undo)
        print(f"{name:28}" + "".join(f"{own:10.2f}" for own in times))
