"""Further kinds of version 1 map give what they gave in the release that stored them."""

from pathlib import Path

import numpy as np
import pytest

import tail_dist

STORED = Path(__file__).parent / "version_1"
FRAMES = ["frames_identity", "frames_exact", "frames_warp", "frames_grey"]


@pytest.mark.parametrize("kind", ["identity", "dead", *FRAMES])
def test_a_stored_map_gives_its_stored_results(kind):
    undo = tail_dist.load(STORED / kind)
    with np.load(STORED / "results.npz") as results:
        found, expected = undo(results[f"{kind}.shown"]), results[f"{kind}.undone"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, strict=True)
    assert undo.is_identity == kind.endswith("identity")
