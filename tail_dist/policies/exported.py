"""Networks that were exported from their library: ONNX, TorchScript and torch.export."""

from pathlib import Path

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.policies.blame import needs_extra
from tail_dist.policies.network import NetworkPolicy
from tail_dist.policies.stated import Stated
from tail_dist.policies.vecnormalize import exported_statistics


def load_exported(
    path: Path, kind: str, inputs: ObservationLayout, actions: ActionSpec, stated: Stated
) -> NetworkPolicy:
    stated.allow("An exported network", "normalize", "outputs", "bounds")
    statistics = exported_statistics(path, stated.normalize, inputs)
    actions = stated.narrowed(actions)
    if kind == "onnx":
        with needs_extra("onnx", "An ONNX policy"):
            from tail_dist.policies.onnx_network import from_onnx

            return from_onnx(path, inputs, actions, stated.outputs).behind(statistics)
    from tail_dist.policies.torch_copies import load_program, load_script
    from tail_dist.policies.torch_modules import from_module

    module = (load_script if kind == "torchscript" else load_program)(path.read_bytes())
    return from_module(module, inputs, actions, stated.outputs).behind(statistics)
