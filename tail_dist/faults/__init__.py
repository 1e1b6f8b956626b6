"""Faults: things that can be put into the source. Each file here is one kind.

A file is found by being here, and its class by deriving from `Fault`. docs/architecture.md works
through an example.
"""

import importlib
import pkgutil

from tail_dist.faults.clues import Clues
from tail_dist.faults.fault import FAULTS, Fault, Linear, Repair, Stage
from tail_dist.faults.hypothesis import Hypothesis
from tail_dist.faults.structure import Structure

__all__ = ["FAULTS", "Clues", "Fault", "Hypothesis", "Linear", "Repair", "Stage", "Structure"]

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:  # The cameras' are loaded only for images.
        importlib.import_module(f"{__name__}.{_module.name}")
