"""docs/my-policy-broke.md, followed word for word."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_from_a_bag_to_a_cpp_loop():
    page = (ROOT / "docs" / "my-policy-broke.md").read_text(encoding="utf-8")
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = ""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "cpp":
            Path("loop.cpp").write_text(block)
        elif language == "yaml":
            assert block in Path("repair.yaml").read_text()
        elif language == "sh":
            script = re.sub(r"(?m)^pip .*", "", block).replace("CLONE", str(ROOT))
            shell = ["bash", "-e", "-c", script]
            done = subprocess.run(shell, env=os.environ | variables, capture_output=True, text=True)
            assert done.returncode in (0, 3), done.stderr
            printed = done.stdout
        else:
            # What is estimated from a fall may differ from one machine to the next.
            lines = (
                {*re.sub(r"(1\.[89]|2\.[01])\d*", "2", text).splitlines()}
                for text in (block, printed)
            )
            assert set.issubset(*lines), printed
    assert "gravity -1" in printed
