"""report.html, read back by an HTML parser."""

import base64
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tail_dist
from tail_dist.envs.distortions import truth
from tail_dist.job import adaptation
from tail_dist.maps import ChannelMap
from tail_dist.methods.problem import Outcome, Replay, Verdict
from tail_dist.report.joint_table import joint_rows
from tail_dist.report.page import report_page
from tail_dist.report.replay_figure import telling_channels
from tail_dist.rollout.spaces import action_spec
from tests.pup import DESCRIPTION, FOLDER, POLICY, pup

FAULTS = [
    {"kind": "joint_order", "order": "breadth_first"},
    {"kind": "imu", "axis": "y", "degrees": 15},
    {"kind": "flip_joint", "joint": "front_left_knee"},
    {"kind": "action_scale", "factor": 2, "actions": "rear_right_knee"},
]
MARKUP = '<script>alert("$x^$")</script> & {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(html)
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words += data.split()


def test_the_joint_table_gives_what_a_driver_would_have_to_do():
    env = pup(*FAULTS)
    rows = joint_rows(truth(env).undo, action_spec(env.action_space))
    told = {
        row.name: (row.motor.place, row.motor.formula, row.angle.place, row.angle.formula)
        for row in rows
    }
    assert told["front_left_hip"] == (0, "action", 9, "reading")
    assert told["front_left_thigh"] == (4, "action", 13, "reading")
    # Its default pose is −1.4 rad, which the flip turns into 2.8 rad, or 11.2 units of action.
    assert told["front_left_knee"] == (8, "−action + 11.2", 17, "−reading + 2.8")
    assert told["rear_right_knee"] == (11, "0.5 × action", 20, "reading")
    assert [row.motor.is_moved for row in rows] == [False] + [True] * 10 + [False]


def test_the_replay_shows_the_worst_channels_of_each_term_however_badly_they_are_explained():
    logged = np.random.default_rng(0).normal(size=(30, 12))
    before = logged + np.array([9, 9, 9, 9, 9, 9, 9, 0, 0, 5, 0, 0])
    logged[:, 11], before[:, 11] = 0.5, 0.8
    before[20:] = np.nan
    names = [f"q.{at}" for at in range(8)] + [f"gyro.{at}" for at in range(4)]
    for after in (logged, before):
        shown = telling_channels(Replay(logged, before, after), names)
        assert set(shown) < {0, 1, 2, 3, 4, 5, 6, 9} and 9 in shown and len(shown) == 6


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run whose method hands back the truth, and a user whose names are markup."""

    def method(problem, settings):
        known = truth(pup(*FAULTS)).undo
        undo = replace(known, source=problem.source.observations)
        logged = np.random.default_rng(0).normal(size=(20, 47))
        replay = Replay(logged, logged + 1, np.where(logged > 2, np.nan, logged))
        return Outcome(undo, Verdict.RESTORED, (f"Because {MARKUP}",), replay=replay)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adaptation, "run_method", method)
        return tail_dist.adapt(
            POLICY,
            DESCRIPTION,
            {"distortions": FAULTS},
            channel_names=[f"{MARKUP}{at}" for at in range(47)],
            score_episodes=1,
            max_episode_steps=20,
            workers=0,
            tracking=False,
            out=tmp_path_factory.mktemp("run"),
        )


def test_the_page_stands_alone_and_users_words_stay_text(run):
    folder = Path(run.location)
    page = Page((folder / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    [image] = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    png = base64.b64decode(image.removeprefix("data:image/png;base64,"))
    assert png == (folder / "figures" / "replay.png").read_bytes()
    assert f"Because {MARKUP}" in page.text and "2 front_left_knee 8 −action + 11.2" in page.text
    assert run.changes and run.location not in page.text
    for change in run.changes:
        assert change["text"].partition("\n")[0] in page.text


@pytest.mark.parametrize("verdict", Verdict)
def test_only_a_restored_policy_is_offered_for_deployment(run, verdict, tmp_path):
    result = {**run.details, "verdict": verdict}
    text = Page(report_page(result, run.undo, action_spec(pup().action_space), tmp_path)).text
    assert ("tail-dist export" in text) == (verdict == "restored")
    assert ("Do not deploy" in text) == (verdict in ("partial", "failed"))
    assert ("Leads" in text) == (verdict == "failed")


def test_the_page_counts_resets_and_falls(run, tmp_path):
    result = {**run.details, "target_steps": 1234, "resets": 5, "falls": 1}
    text = Page(report_page(result, run.undo, action_spec(pup().action_space), tmp_path)).text
    assert "1,234 steps in the target, of at most 5,000, with 5 resets" in text
    assert "itself, 1 time." in text


@pytest.mark.parametrize("hertz", [50, 60])
def test_the_page_tells_how_the_log_was_read_and_a_wrong_rate(hertz, monkeypatch):
    def method(problem, settings):
        return Outcome(problem.undo_map(ChannelMap.identity(47)), Verdict.PARTIAL)

    monkeypatch.setattr(adaptation, "run_method", method)
    monkeypatch.setattr(adaptation, "save_figures", lambda *_: {})
    table = pd.read_csv(FOLDER / "failed_run.csv").head(21)
    table.assign(time=table.index / hertz).iloc[[0, *range(21)]].to_csv("log.csv", index=False)
    settings = {"workers": 0, "tracking": False, "check_policy": False, "out": "run"}
    tail_dist.adapt(POLICY, DESCRIPTION, "log.csv", **settings)
    text = Page(Path("run/report.html").read_text(encoding="utf-8")).text
    assert f"1 episode and 20 steps, at {hertz} Hz" in text
    assert "Dropped 1 exactly repeated row" in text
    assert ("come at 60 Hz, and the source's at 50 Hz" in text) == (hertz == 60)
    assert ("wrong rate" in text) == (hertz == 60)
