"""Training the source's dynamics model, or finding it in the cache."""

import hashlib
import math
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.nn.functional import binary_cross_entropy_with_logits

from tail_dist.methods.source.dynamics import Dynamics, student_loss
from tail_dist.methods.source.transitions import Transitions

CACHE_VERSION = 1
"""Part of the cache's key. Raise it when the model or its training changes."""
BATCH = 256
LEARNING_RATE = 4e-3
MOST_EPOCHS = 200


def dynamics_for(steps: Transitions, updates: int, device: str, cache: Path | None) -> Dynamics:
    """The model of these steps. The key is the data itself, so a changed source cannot match."""
    if cache is None:
        return train(steps, updates, device)
    digest = hashlib.sha256(f"{CACHE_VERSION} {updates} {steps.before.shape}".encode())
    for values in (steps.before, steps.actions, steps.after, steps.firsts):
        digest.update(np.ascontiguousarray(values).data)
    path = cache / "dynamics" / f"{digest.hexdigest()}.safetensors"
    try:
        weights = load_file(path)
    except (OSError, SafetensorError):
        model = train(steps, updates, device)
        # A cache that cannot be written only makes the next run slower.
        with suppress(OSError, SafetensorError):
            _store(model, path)
        return model
    with torch.random.fork_rng(devices=[]):
        model = Dynamics(weights)
    model.load_state_dict(weights)
    return model.requires_grad_(False)


def _store(model: Dynamics, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        save_file(model.state_dict(), draft)
        draft.replace(path)


def train(steps: Transitions, updates: int, device: str) -> Dynamics:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = Dynamics.untrained(steps)
    read = model.read(steps)
    raised = (read.flags[:, len(model.flags) :] > 0).float().to(device)
    events = model.events(steps.after).to(device)
    # The model must also serve before a target's flags have been found.
    read.flags[::4] = 0
    inputs, innovations = model.inputs(read)[0].to(device), model.innovations(read).to(device)

    model.to(device)
    updates = min(updates, MOST_EPOCHS * math.ceil(len(steps) / BATCH))
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), fused=True)
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(len(steps), (updates, BATCH), generator=generator)
    # From no hints at all, in a good share of each batch, to nearly all.
    hidden_share = torch.linspace(1.4, 0, BATCH)[:, None]
    with torch.enable_grad():
        for update, batch in enumerate(rows.to(device)):
            progress = (update + 1) / updates
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(20 * progress, 1.01 - progress)
            error, _, scale = model.judge(inputs[batch], innovations[batch])
            # Weighting by the root of the scale keeps easy states from starving hard ones.
            loss = (student_loss(error, scale) * scale.detach().sqrt()).sum()
            if len(model.sides) and update % 2:
                draws = torch.rand(BATCH, len(model.sparse), generator=generator)
                hidden = (draws < hidden_share).to(device)
                hints = events[batch].masked_fill(hidden, torch.nan)
                logits, values = model.side_channels(inputs[batch], innovations[batch], hints)
                loss += binary_cross_entropy_with_logits(logits, raised[batch], reduction="sum")
                loss += ((values - events[batch]).square() * hidden).sum()
            optimiser.zero_grad()
            (loss / BATCH).backward()
            optimiser.step()
    return model.cpu().requires_grad_(False)
