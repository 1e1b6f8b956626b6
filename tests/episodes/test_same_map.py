from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tail_dist
from tail_dist.cli.record import record
from tail_dist.episodes import ActionSpec, ObservationLayout
from tail_dist.episodes.recordings import fit_recording, read_recording, write_recording
from tail_dist.export.onnx_maps import map_onnx
from tail_dist.maps import AffineMap, UndoMap


def test_all_four_formats_give_the_same_map_and_name_the_columns():
    pytest.importorskip("minari")
    Path("spin.py").write_text("def act(seen):\n    return 4.0 * (seen[:, 2:] > 0) - 2\n")
    Path("run.yaml").write_text(
        "policy: spin.py:act\nsource: Pendulum-v1\nchannel_names: [cos, sin, spin]\n"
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


@pytest.mark.parametrize(("offset", "dtype"), [(5e6, "double"), (3, "float")])
def test_a_log_with_a_large_offset_is_exported_in_float64(offset, dtype):
    onnxruntime = pytest.importorskip("onnxruntime")
    states = np.random.default_rng(0).normal(0, 0.1, (50, 2))
    np.savez("log.npz", obs=states + np.array([offset, 0]), actions=np.zeros(49))
    source, shift = ObservationLayout.vector(2), AffineMap(np.eye(2), np.array([-offset, 0]))
    log = fit_recording(read_recording("log.npz"), ActionSpec(2), source)
    session = onnxruntime.InferenceSession(map_onnx(UndoMap(shift, source, log.observations)))
    assert session.get_inputs()[0].type == f"tensor({dtype})"
    shown = log.observations.unflatten(log.episodes[0].observations)
    np.testing.assert_allclose(session.run(None, {"observation": shown})[0], states, atol=1e-6)
