"""Writes the commit into the wheel, so that an installed copy can tag its runs with it."""

import runpy
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        if version == "editable":
            return
        self._scratch = tempfile.TemporaryDirectory()
        file = Path(self._scratch.name, "COMMIT")
        file.write_text(runpy.run_path(f"{self.root}/tail_dist/store/version.py")["commit"]())
        build_data["force_include"][str(file)] = "tail_dist/store/COMMIT"
