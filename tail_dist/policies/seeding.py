"""Making code that draws from the global generators draw from ours."""

import random
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
from numpy.random import mtrand

_UNSEEDED = nullcontext()


def seeded(rng: np.random.Generator | None) -> AbstractContextManager[None]:
    """Inside the block, Python's, NumPy's and torch's generators follow from `rng`, if given."""
    return _UNSEEDED if rng is None else _seeded(int(rng.integers(2**32)))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    # Code that has not imported torch cannot draw from it.
    torch_generator = getattr(sys.modules.get("torch"), "default_generator", None)
    torch_state = torch_generator and torch_generator.get_state()
    python_state, numpy_generator = random.getstate(), mtrand.get_bit_generator()
    random.seed(seed)
    mtrand.set_bit_generator(np.random.PCG64(seed))
    if torch_generator:
        torch_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        mtrand.set_bit_generator(numpy_generator)
        if torch_generator:
            torch_generator.set_state(torch_state)
