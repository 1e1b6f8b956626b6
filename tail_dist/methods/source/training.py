"""Training the source's dynamics model, or finding it in the cache."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from tail_dist.methods.source.dynamics import Dynamics, student_loss
from tail_dist.methods.source.transitions import Transitions

CACHE_VERSION = 3
"""Part of the cache's key. Raise it when the model, its data or its training changes."""
BATCH = 384
LEARNING_RATE = 0.03
MOST_EPOCHS = 100


def cached(
    learn: Callable[[], Dynamics], key: Sequence[np.ndarray], cache: Path | None
) -> Dynamics:
    """The model that is stored under these arrays, or else a new one."""
    if cache is None:
        return learn()
    digest = hashlib.sha256(f"{CACHE_VERSION} {[each.shape for each in key]}".encode())
    for each in key:
        digest.update(each.tobytes())
    path = cache / "dynamics" / f"{digest.hexdigest()}.safetensors"
    with suppress(OSError, SafetensorError):
        model = Dynamics(weights := load_file(path))
        model.load_state_dict(weights)
        return model
    model = learn()
    # A cache that cannot be written only makes the next run slower.
    with suppress(OSError, SafetensorError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            save_file(model.state_dict(), draft := Path(folder) / path.name)
            draft.replace(path)
    return model


def train(steps: Transitions, updates: int, device: str) -> Dynamics:
    model = Dynamics.untrained(steps)
    before, actions = model.states(steps.before), torch.tensor(steps.actions).float()
    inputs = model.inputs(before, actions).to(device)
    innovations = model.innovations(before, actions, model.states(steps.after)).to(device)
    events = ((torch.tensor(steps.after) - model.rest) / model.deviation)[:, model.rare]
    events, generator = events.float().to(device), torch.Generator().manual_seed(0)

    def batch() -> Tensor:
        return torch.randint(len(steps), (BATCH,), generator=generator).to(device)

    def step_loss() -> Tensor:
        error, scale = model.errors(inputs[rows := batch()], innovations[rows])
        # Weighting by the root of the scale keeps easy states from starving hard ones.
        return ((student_loss(error / scale) + scale.log()) * scale.detach().sqrt()).mean()

    def event_loss() -> Tensor:
        expected = model.expected_events(inputs[rows := batch()], innovations[rows])
        return (expected - events[rows]).square().mean()

    model.to(device).requires_grad_(True)
    updates = min(updates, MOST_EPOCHS * math.ceil(len(steps) / BATCH)) * bool(len(model.smooth))
    descend(step_loss, list(model.network.parameters()), updates)
    descend(event_loss, list(model.events.parameters()), updates // 4 * bool(len(model.rare)))
    return model.cpu().requires_grad_(False)


def descend(
    loss: Callable[[], Tensor],
    parameters: Sequence[Tensor],
    updates: int,
    peak: float = LEARNING_RATE,
) -> None:
    """Adam in the eigenbasis of each matrix's gradient covariance: SOAP (Vyas et al., 2024).

    On these small regressions it needs a quarter of Adam's updates. torch does not have it.
    The learning rate rises to `peak`, and falls to nothing.
    """
    matrices = [each.detach().view(len(each), -1) for each in parameters]
    means, squares = ([torch.zeros_like(each) for each in matrices] for _ in range(2))
    covariances = [[each.new_zeros(size, size) for size in each.shape] for each in matrices]
    bases: dict[int, list[Tensor]] = {}
    for update in range(updates):
        progress = (update + 1) / updates
        rate = peak * min(20 * progress, 1.01 - progress)
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(), parameters)
        for at, matrix in enumerate(matrices):
            gradient = gradients[at].reshape(matrix.shape)
            if update < 10 or update % 4 == 0:
                covariances[at][0].addmm_(gradient, gradient.T, beta=0.95)
                covariances[at][1].addmm_(gradient.T, gradient, beta=0.95)
            if update < 10 or update % 60 == 0:
                bases[at] = [torch.linalg.eigh(c.double())[1].to(c.dtype) for c in covariances[at]]
            left, right = bases[at]
            means[at].lerp_(gradient, 0.1)
            squares[at].lerp_((left.T @ gradient @ right).square(), max(0.03, 1 / (update + 1)))
            step = left.T @ means[at] @ right / (squares[at].sqrt() + 1e-9)
            # After a change of basis the squares are out of date, and may allow a huge step.
            matrix.addmm_(left @ step.clamp_(-1, 1), right.T, alpha=-rate)
