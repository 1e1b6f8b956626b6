"""Telling a policy file's format."""

import zipfile
from pathlib import Path

from tail_dist.errors import InputError

LARGEST_FILE = 2 * 1024**3
"""Bytes, unpacked. A policy is copied to every actor, and ONNX cannot hold more."""
_PROGRAMS = ("torchscript", "torch.export")
"""The formats whose loaders can run a file's code."""
_DATA_SUFFIXES = {
    *(".onnx", ".ort", ".safetensors", ".zip", ".gguf", ".tflite", ".pb", ".msgpack"),
    *(".npy", ".npz", ".h5", ".hdf5", ".json", ".yaml", ".yml", ".csv", ".txt", ".parquet"),
}
"""Names under which people open a stranger's file without a thought."""


def format_of(path: Path) -> str:
    """By the file's content. A program is refused under a name that promises only data."""
    kind = _recognised(path)
    if kind not in _PROGRAMS:
        return kind
    for name in (path, path.resolve()):
        suffixes = [suffix.strip().lower() for suffix in name.suffixes]
        promises = [suffix for suffix in suffixes if suffix in _DATA_SUFFIXES]
        if promises and suffixes[-1] not in (".pt", ".pt2", ".pth"):
            raise InputError(
                f"{name} is named as a {promises[-1]} file, which runs no code, but it holds a "
                f"{kind} program, which can. If you trust it, rename it to end in .pt."
            )
    return kind


def _recognised(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(32)
    names, size = [], path.stat().st_size
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            names, size = archive.namelist(), sum(entry.file_size for entry in archive.infolist())
    if size > LARGEST_FILE:
        raise InputError(f"The policy {path} holds {size:,} bytes. The limit is {LARGEST_FILE:,}.")
    inner = {name.partition("/")[2] for name in names}
    if "policy.pth" in names:
        return "stable-baselines3"
    if "archive_format" in inner or "serialized_exported_program.json" in names:
        return "torch.export"
    if "constants.pkl" in inner:
        return "torchscript"
    if "data.pkl" in inner or start.startswith(b"\x80\x02\x8a\x0a"):
        return "torch.save"
    if start[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if start.startswith(b"\x08"):  # A protocol buffer whose first field is ONNX's version.
        return "onnx"
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the policy. Run: git lfs pull")
    raise InputError(
        f"The policy {path} is {'in no known format' if size else 'empty'}. Expected a "
        "Stable-Baselines3 zip, an ONNX, TorchScript or torch.export file, or a checkpoint of "
        "RLlib, rsl_rl or skrl."
    )
