import subprocess

import pytest

from tail_dist.report.figures import save_figure
from tail_dist.report.sweep_figures import curves_by_key
from tail_dist.report.sweep_summary import TrialRecord, grouped, summary_metrics, title
from tail_dist.store import version


def trial(value, outcome="restored", **finals):
    return TrialRecord("", {"key": value}, outcome, "", {k: [(0, v)] for k, v in finals.items()})


def test_distortions_get_short_labels_unless_two_would_share_one():
    faults = [{"kind": "gap"}, {"kind": "imu", "axis": "x", "degrees": 90}]
    assert title({"target.distortions": faults}) == "distortions=gap + imu(x, 90)"
    alike = [{"kind": "imu", "seed": 1}, {"kind": "imu", "mounting": 1}, []]
    assert [len(each) for each in grouped([*map(trial, alike)] * 2, ["key"]).values()] == [2] * 3


def test_the_summary_counts_every_trial_and_averages_those_that_ended():
    trials = [
        trial(0, recovery=1),
        trial(1, "failed", recovery=0.5),
        trial(2, "stopped", recovery=9),
    ]
    summary = summary_metrics(trials, "recovery")
    assert (summary["trials"], summary["trials/failed"], summary["trials/error"]) == (3, 1, 0)
    assert (summary["recovery/mean"], summary["recovery/max"]) == (0.75, 1)
    assert "undo_error/mean" not in summary


@pytest.mark.parametrize("errors", [{}, *({"undo_error": each} for each in (float("nan"), 0, 2))])
def test_curves_are_drawn_with_or_without_an_error_to_show(errors, tmp_path):
    trials = [trial(value, wasserstein=1, **errors) for value in range(2)]
    save_figure(curves_by_key(trials, ["key"], [], "undo_error"), tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_commit_is_the_packages_own_and_not_that_of_a_project_around_it(tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    git("init", "--quiet")
    git("commit", "--allow-empty", "--message=first")
    (tmp_path / "site-packages").mkdir()
    monkeypatch.setattr(version, "CHECKOUT", tmp_path)
    assert version.commit() == git("rev-parse", "HEAD").strip()
    monkeypatch.setattr(version, "CHECKOUT", tmp_path / "site-packages")
    assert version.commit() == "unknown"
