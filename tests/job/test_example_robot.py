"""The run that the README opens with."""

from pathlib import Path

import pytest

from tail_dist.config import read_config
from tail_dist.job.adaptation import run_adaptation
from tail_dist.report.scoring import score
from tail_dist.rollout.runner import Role, Runner
from tests.pup import FOLDER


def test_one_fall_names_both_faults_and_its_map_makes_pup_walk():
    result = run_adaptation(read_config(FOLDER / "repair.yaml", ["workers=0", "tracking=false"]))
    changes = {change["kind"]: change for change in result.changes}
    assert result.verdict == "partial" and len(result.changes) == 2
    assert changes["action_scale"]["factor"] == pytest.approx(2, rel=0.1)
    assert changes["rotation"]["degrees"] == 180
    assert changes["rotation"]["axis"] == pytest.approx([1, 0, 0])
    assert "The log and its replay" in Path(result.location, "report.html").read_text("utf-8")

    live = read_config(FOLDER / "live.yaml")
    source = Runner(live.source.maker(), Role.SOURCE)
    policy = live.policy[0].load(source.observations, source.actions)
    scored = score(result.undo, policy, live.source.maker(), live.full_target.maker(), episodes=3)
    assert scored.recovery > 0.95 and scored.naive_steps < 100
