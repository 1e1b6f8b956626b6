"""From whatever the user calls a policy to a `Policy`."""

import os
from pathlib import Path
from typing import Any

from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.policies.blame import blamed
from tail_dist.policies.callables import from_function
from tail_dist.policies.network import assemble
from tail_dist.policies.protocol import Policy
from tail_dist.policies.rllib_checkpoint import load_checkpoint
from tail_dist.policies.sb3_zip import load_zip


def load_policy(
    policy: Any,
    observations: ObservationLayout,
    actions: ActionSpec,
    *,
    normalize: Path | None = None,
) -> Policy:
    """A frozen policy over the source's spaces."""
    if isinstance(policy, str | os.PathLike):
        path = Path(policy).expanduser()
        if not path.exists():
            raise InputError(f"The policy file {path} does not exist.")
        with blamed(f"The policy file {path} is damaged"):
            if path.is_dir():
                return load_checkpoint(path, observations, actions)
            return load_zip(path, observations, actions, normalize)
    if hasattr(policy, "act"):
        return policy
    return assemble([], *from_function(policy, observations, actions))
