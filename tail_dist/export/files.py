"""The folder that `tail-dist export` writes."""

from collections.abc import Sequence
from pathlib import Path

from tail_dist.episodes import ActionSpec
from tail_dist.episodes.stored import atomic_path
from tail_dist.errors import InputError
from tail_dist.export.cpp_code import cpp_code
from tail_dist.export.numpy_code import numpy_code
from tail_dist.export.patch import find_patch, patch_yaml
from tail_dist.maps import UndoMap
from tail_dist.policies.blame import needs_extra
from tail_dist.policies.protocol import Policy


class Export:
    """Files are gathered in memory, so that a fault leaves the folder as it was."""

    def __init__(
        self, undo: UndoMap, float32: bool = False, actions: ActionSpec | None = None
    ) -> None:
        """`actions` are the source's, which the map may not know."""
        self._undo = undo
        self.notes: list[str] = []
        self._files = {"undo.py": numpy_code(undo).encode()}
        functions = "undo(observation)" + (" and action(chosen)" if undo.action_map else "")
        functions = "start(), for each episode" if undo.has_memory else functions
        self._about = {"undo.py": f"the map for NumPy alone: {functions}"}
        if not (undo.source.has_image or undo.target.has_image):
            self._add_for_drivers(actions or undo.actions)
        try:
            with needs_extra("onnx", "Exporting to ONNX"):
                from tail_dist.export import onnx_maps
        except InputError as error:
            self.notes.append(str(error))
            return
        self._undo = onnx_maps.in_float32(undo) if float32 else undo
        self._add_graph("undo.onnx", "the map", onnx_maps.map_onnx(self._undo))
        if undo.takes_actions:
            graph = onnx_maps.action_map_onnx(self._undo)
            self._add_graph("action.onnx", "the map for actions", graph)

    def add_policies(self, policies: Sequence[Policy]) -> None:
        for number, policy in enumerate(policies, start=1):
            with needs_extra("onnx", "Exporting a policy"):
                from tail_dist.export.onnx_policies import adapted_onnx

            name = "adapted.onnx" if len(policies) == 1 else f"adapted-{number}.onnx"
            self._add_graph(name, "the map and the policy", adapted_onnx(self._undo, policy))

    def write(self, folder: Path, force: bool = False) -> None:
        try:
            for name, content in self._files.items():
                if (
                    not force
                    and (folder / name).exists()
                    and (folder / name).read_bytes() != content
                ):
                    raise InputError(
                        f"{folder / name} exists and differs. Replace it with --force, or name "
                        "another folder with --out."
                    )
            for name, content in self._files.items():
                with atomic_path(folder / name) as scratch:
                    scratch.write_bytes(content)
        except OSError as error:
            raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
        for pattern in (
            "undo.hpp",
            "patch.yaml",
            "undo.onnx",
            "action.onnx",
            "adapted.onnx",
            "adapted-[0-9]*.onnx",
        ):
            for file in sorted(folder.glob(pattern)):
                if file.name not in self._files:
                    self.notes.append(f"{file} is not part of this export. Do not mix them.")

    def summary(self) -> str:
        width = max(map(len, self._about))
        lines = [f"  {name:{width}}  {about}" for name, about in self._about.items()]
        return "\n".join(lines + self.notes)

    def _add_for_drivers(self, actions: ActionSpec | None) -> None:
        self._files["undo.hpp"] = cpp_code(self._undo, actions).encode()
        self._about["undo.hpp"] = "the map for C++17 alone: tail_dist::Undo"
        patch = find_patch(self._undo, actions)
        self._files["patch.yaml"] = patch_yaml(patch).encode()
        share = "only part of the fix" if patch.not_covered else "the fix"
        self._about["patch.yaml"] = f"{share}, to make by hand in the driver in place of the map"

    def _add_graph(self, name: str, about: str, content: bytes) -> None:
        from tail_dist.export.graph import signature

        self._files[name], self._about[name] = content, f"{about}: {signature(content)}"
