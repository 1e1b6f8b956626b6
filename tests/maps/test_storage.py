import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tail_dist.episodes import Field, ObservationLayout
from tail_dist.errors import InputError
from tail_dist.maps import ActionMap, AffineMap, ChannelMap, NeuralMap, UndoMap, storage
from tail_dist.maps.findings import Findings
from tail_dist.maps.storage import load_findings, load_map, save_map

VERSION_1 = Path(__file__).parent / "version_1"
SOURCE = ObservationLayout(
    (Field(("arm", "q"), (1,)), Field(("v",), (1,), "float64")), ("θ", "nan")
)
TARGET = ObservationLayout.vector(3)
AFFINE = AffineMap(np.arange(6.0).reshape(3, 2).T, np.array([1.0, -1.0]))
MAPS = {
    "channel": UndoMap(
        ChannelMap(np.array([2, 0]), np.array([-2.0, 0.5]), np.array([0.0, 1.0]), 3),
        SOURCE,
        TARGET,
        ActionMap(np.array([1, 0]), np.array([1.0, -1.0]), np.array([0.0, 2.0])),
    ),
    "affine": UndoMap(AFFINE, SOURCE, TARGET, ActionMap(np.array([1, -1, 0]), start=-1)),
    "neural": UndoMap(
        NeuralMap(AFFINE, (AFFINE, AffineMap(np.eye(2), np.zeros(2)))), SOURCE, TARGET
    ),
}
FINDINGS = Findings(scale_error=(0.01, float("inf")), dead=(np.int64(1),), delay=2)


@pytest.mark.parametrize("family", MAPS)
def test_a_map_comes_back_exactly(family, tmp_path):
    undo = MAPS[family]
    save_map(undo, tmp_path / "map", FINDINGS)
    channels = np.random.default_rng(0).normal(size=(5, 3))
    for path in (tmp_path, tmp_path / "map", *(tmp_path / "map").iterdir()):
        loaded = load_map(path)
        assert type(loaded.transform) is type(undo.transform)
        np.testing.assert_allclose(loaded.transform(channels), undo.transform(channels), 1e-14)
        assert (loaded.source, loaded.target) == (SOURCE, TARGET)
        assert load_findings(path) == FINDINGS
    json.loads((tmp_path / "map/map.json").read_bytes(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("family", "channels", "action", "sent"),
    [
        ("channel", [-6, 1.5], [0.5, 0.25], [0.25, 1.5]),
        ("affine", [17, 21], -1, 1),
        ("neural", [18, 22], 1, 1),
    ],
)
def test_version_1_still_opens(family, channels, action, sent):
    undo = load_map(VERSION_1 / family)
    seen = undo(np.array([1, 2, 3]))
    np.testing.assert_allclose([seen["arm"]["q"][0], seen["v"][0]], channels)
    np.testing.assert_array_equal(undo.action(np.array(action)), sent)
    assert undo.source.names == ("θ", "nan")
    assert load_findings(VERSION_1 / family) == FINDINGS


def test_a_failed_save_leaves_the_old_map_whole(tmp_path, monkeypatch):
    save_map(MAPS["channel"], tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "to_json", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            save_map(MAPS["affine"], tmp_path)
    assert isinstance(load_map(tmp_path).transform, ChannelMap)
    save_map(MAPS["neural"], tmp_path)
    assert isinstance(load_map(tmp_path).transform, NeuralMap)
    assert len(list(tmp_path.iterdir())) == 2


def edit(old, new):
    return lambda description, _: description.write_bytes(
        description.read_bytes().replace(old, new)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit(b'"version": 2', b'"version": 3'), "version 3.*Upgrade"),
        (edit(b"tail-dist map", b"other"), "not a tail-dist map"),
        (edit(b'"kind"', b'"family"'), "'kind' is missing"),
        (edit(b'"affine"', b'"spline"'), "unknown operation"),
        (edit(b"}", b""), "cannot be read as a map"),
        (edit(b" 3\n", b" 4\n"), "cannot be read as a map"),
        (lambda _, weights: weights.write_bytes(weights.read_bytes()[:-1] + b"!"), "damaged"),
        (lambda _, weights: weights.unlink(), "are missing"),
        (lambda description, _: description.unlink(), "holds no map"),
        (lambda description, _: shutil.rmtree(description.parent), "no map or run folder"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    save_map(MAPS["affine"], tmp_path / "saved")
    damage(tmp_path / "saved/map.json", next(tmp_path.glob("saved/*.safetensors")))
    with pytest.raises(InputError, match=message):
        load_map(tmp_path / "saved")


def test_loading_needs_no_heavy_library():
    code = (
        "import sys; from tail_dist.maps.storage import load_map; load_map(sys.argv[1])([1, 2, 3]);"
        "assert not {'torch', 'ray', 'mlflow', 'scipy', 'pandas', 'gymnasium'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, VERSION_1 / "neural"], check=True)
