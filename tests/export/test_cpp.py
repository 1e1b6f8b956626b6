"""undo.hpp, compiled and run against Python."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tail_dist.episodes import ObservationLayout
from tail_dist.export.cpp_code import cpp_code
from tail_dist.maps import ActionMap, Chain, Clip
from tests.chains import BOX, MAPS, REWIRED, WIRING, episode_for, follow, undo_map

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")

HOSTILE = ("x\n#error one", "ends in\\", "*/ ??/", "\u202e\r#error two", "a\0$width", "θ")
NAMED = replace(MAPS["channel"], source=ObservationLayout(MAPS["channel"].source.fields, HOSTILE))
CASES = MAPS | {
    "named": NAMED,
    "clipped": undo_map(WIRING, Chain([REWIRED, Clip(np.full(3, -0.5), np.full(3, 0.7))])),
    "from -1": undo_map(WIRING, ActionMap(np.array([1, -1, 0]), start=-1)),
}
LOOP = """
#include <cstdio>
#include <cstdlib>
void* operator new(std::size_t) { std::abort(); }

template <typename Undo>
void loop() {
  Undo undo;
  float shown[Undo::target_size], action[Undo::action_size];
  for (int step = 0; std::fread(shown, sizeof shown, 1, stdin); ++step) {
    if (step % 250 == 0) undo.reset();
    if (!std::fread(action, sizeof action, 1, stdin)) return;
    undo.observation(shown, shown);
    undo.action(action, action);
    std::fwrite(shown, sizeof shown, 1, stdout);
    std::fwrite(action, sizeof action, 1, stdout);
  }
}
"""
FLAGS = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """One program holds every case, each in a namespace of its own."""
    folder, lines = tmp_path_factory.mktemp("cpp"), []
    for number, undo in enumerate(CASES.values()):
        (folder / f"{number}.hpp").write_text(cpp_code(undo, BOX), encoding="utf-8")
        lines += [f"#define tail_dist case_{number}", f'#include "{number}.hpp"']
        lines += ["#undef tail_dist", "#undef TAIL_DIST_UNDO_HPP"]
    loops = ", ".join(f"loop<case_{number}::Undo>" for number in range(len(CASES)))
    main = f"void (*loops[])() = {{{loops}}}; int main(int, char** a) {{ loops[atoi(a[1])](); }}"
    (folder / "main.cpp").write_text("\n".join([*lines, LOOP, main]))
    subprocess.run(
        [
            "g++",
            *FLAGS,
            "-fsanitize=bounds-strict",
            "-fsanitize-undefined-trap-on-error",
            "main.cpp",
        ],
        cwd=folder,
        check=True,
    )
    return folder / "a.out"


@pytest.mark.parametrize("name", CASES)
def test_500_steps_match_python(program, name):
    shown, chosen = episode_for(CASES[name], (500,))
    given = np.column_stack([shown, chosen]).astype(np.float32)
    output = subprocess.check_output([program, str(list(CASES).index(name))], input=given.tobytes())
    episodes = zip(np.split(shown, 2), np.split(chosen, 2), strict=True)
    expected = np.vstack([np.column_stack(follow(CASES[name], *own)) for own in episodes])
    np.testing.assert_allclose(
        np.frombuffer(output, np.float32), expected.ravel(), rtol=0, atol=1e-5
    )


def test_a_map_that_does_not_know_the_actions_cannot_be_asked_to_copy_them():
    Path("undo.hpp").write_text(cpp_code(undo_map(WIRING)), encoding="utf-8")
    for call, compiles in (("observation", True), ("action", False)):
        code = f'#include "undo.hpp"\nvoid f(float* x) {{ tail_dist::Undo().{call}(x, x); }}'
        command = ["g++", *FLAGS, "-fsyntax-only", "-I.", "-xc++", "-"]
        ran = subprocess.run(command, input=code, text=True, capture_output=True, check=False)
        assert (ran.returncode == 0) == compiles, ran.stderr
