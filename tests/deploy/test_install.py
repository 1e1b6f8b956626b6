"""The package as users install it, away from the checkout and beside the tested libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(way, tmp_path):
    package = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, f"--wheel-dir={tmp_path}", ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, f"--target={site}", package], check=True)

    def output(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, env=environment, text=True)

    assert str(site) in output(sys.executable, "-c", "import tail_dist; print(tail_dist)")
    code = "from tail_dist.store.version import commit; print(commit())"
    head = output("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    assert output(sys.executable, "-c", code).startswith(head)
    assert "Verdict: restored" in output(site / "bin/tail-dist", "demo")
