from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tail_dist
from tail_dist.cli.record import record
from tail_dist.episodes.recordings import read_recording, write_recording


def test_all_four_formats_give_the_same_map_and_name_the_columns():
    pytest.importorskip("minari")
    Path("run.yaml").write_text(
        "policy: unused.zip\nsource: Pendulum-v1\nchannel_names: [cos, sin, spin]\n"
        "target: {distortions: [{kind: scale, factor: 57.2958, channels: [2]}]}\n"
    )
    record("run.yaml", Path("source.npz"), steps=3000, episode_steps=50, source=True, seed=0)
    record("run.yaml", Path("target.npz"), steps=500, episode_steps=50, seed=1)
    source, target = read_recording("source.npz"), read_recording("target.npz")
    source = replace(source, observations=replace(source.observations, names=None))

    maps = []
    for suffix in (".csv", ".parquet", ".npz", ""):
        paths = [Path(f"logs/{side}{suffix}") for side in ("source", "target")]
        write_recording(paths[0], source)
        write_recording(paths[1], target)
        result = tail_dist.adapt(
            lambda seen: np.zeros((len(seen), 1)), *paths, workers=0, tracking=False, progress=False
        )
        assert "Channel 2 (spin) is multiplied by" in result.explain()
        assert "degrees for radians" in result.explain()
        maps.append(vars(result.undo.transform))
    np.testing.assert_equal(maps[1:], maps[:1] * 3)
