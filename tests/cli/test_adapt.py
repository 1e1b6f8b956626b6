"""`tail-dist adapt` with and without a config."""

from pathlib import Path

import pytest

from tail_dist.errors import InputError


@pytest.fixture
def configs(monkeypatch):
    """Those of the runs that were about to start."""
    seen = []

    def start(config, _name):
        seen.append(config)
        raise InputError("Started.")

    monkeypatch.setattr("tail_dist.job.adaptation.run_adaptation", start)
    return seen


@pytest.mark.parametrize("name", ["run.yaml", "seed=1.yaml"])
def test_keys_on_the_command_line_stand_for_a_config(run, configs, name):
    Path(name).write_text("policy: {path: a.onnx, reads: x}\nsource: Hopper-v5\ntarget: b.csv")
    run("adapt", name, "seed=2")
    run("adapt", "policy=a.onnx", "policy.reads=x", "source=Hopper-v5", "target=b.csv", "seed=2")
    assert configs[0] == configs[1]
    assert configs[1].policy[0].path == Path("a.onnx").absolute()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["policy=a.onnx", "target=b.csv"], "The key 'source' is missing"),
        (["policy=a.onnx", "source=Hopper-v5"], "The key 'target' is missing"),
        (["seed=1", "run.yaml"], "key=value, unlike 'run.yaml'"),
        (["absent.yaml"], "Cannot read the config"),
    ],
)
def test_what_is_missing_is_named(run, arguments, message):
    code, text = run("adapt", *arguments)
    assert code == 2
    assert message in text
