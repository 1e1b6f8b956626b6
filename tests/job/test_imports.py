"""A repair by replay takes about as long as torch's import, so it must not wait for that."""

import subprocess
import sys

import numpy as np
import ot
import pytest

from tail_dist.methods.verify.behaviour import transport_cost

SCRIPT = """
import sys
import tail_dist

target = {"distortions": [{"kind": "wiring", "seed": 1}]}
settings = {"score_episodes": 0, "workers": 0, "tracking": False}
result = tail_dist.adapt(sys.argv[1], "Hopper-v5", target, **settings)
assert result.verdict == "restored"
loaded = {"torch", "ot", "scipy.stats", "pyarrow", "ray", "mlflow"} & set(sys.modules)
assert not loaded, loaded
"""


def test_a_repair_by_replay_imports_nothing_heavy(policies_dir):
    subprocess.run([sys.executable, "-c", SCRIPT, policies_dir / "ppo-Hopper-v3.zip"], check=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (16, 16), (6, 4), (7, 16)])
def test_the_transport_cost_is_pot_s(shape):
    costs = np.random.default_rng(0).random(shape)
    assert transport_cost(costs) == pytest.approx(ot.emd2([], [], costs))
