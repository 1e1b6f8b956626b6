"""Whatever a factory is given, looked for in every byte that is stored."""

import json
import os
import pickle
import shutil
import stat
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow import MlflowClient

import tail_dist
from tail_dist.cli.tracking import sync
from tail_dist.config import environment, make_config, read_config
from tail_dist.config.sweep import read_sweep
from tail_dist.errors import InputError
from tail_dist.job.sweep import run_sweep
from tail_dist.store.redaction import scrubbed
from tests.robots import GRID, Robot, staircase, write_config

ARGS = {
    "password": 90817263,
    "accessToken": "kumquat-1",
    "private_key": "kumquat-2",
    "headers": {"Authorization": "Basic kumquat-3"},
    "hosts": ["kumquat-4", {"pin": "kumquat-5"}],
    "door": "${DOOR_CODE}",
}
adapt = partial(tail_dist.adapt, staircase, GRID, workers=0, progress=False)


@pytest.fixture(autouse=True)
def _door_code(monkeypatch):
    monkeypatch.setenv("DOOR_CODE", "kumquat-6")


def refusing(**args):
    def reset(seed):
        raise ConnectionError(f"rtsp://me:kumquat-7@cam refused {args}")

    assert args["door"] == "kumquat-6"
    env = gym.make(GRID)
    env.reset = reset
    return env


def leaking(*folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    # Tune keeps some pickles as hexadecimal text.
    signs = [form for sign in (b"kumquat", b"90817263") for form in (sign, sign.hex().encode())]
    signs.append(pickle.dumps(90817263, 2)[2:-1])
    return [file.name for file in files if any(sign in file.read_bytes() for sign in signs)]


def tracked_run():
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    return client.search_runs([client.get_experiment_by_name("tail-dist").experiment_id])[-1]


def test_no_argument_reaches_mlflow_or_a_uri(tmp_path):
    target = {"python": partial(refusing, extra="kumquat-8"), "args": ARGS}
    with pytest.raises(InputError, match="kumquat-6"):
        adapt(target, out=(tmp_path / "bucket").as_uri())
    assert leaking(".", tmp_path / "bucket") == []
    data = tracked_run().data
    assert data.params["target.args.password"] == "<hidden>"
    assert data.params["target.args.door"] == "${DOOR_CODE}"
    assert data.params["target.python"].endswith("refusing(<hidden>)")
    assert "ConnectionError in reset: rtsp://<hidden>@cam" in data.tags["error"]


@pytest.mark.slow
def test_a_finished_runs_report_and_model_hold_no_argument(tmp_path):
    target = {"python": lambda **_: gym.make(GRID), "args": ARGS}
    assert adapt(target, out=(tmp_path / "bucket").as_uri()).is_success
    assert list(Path().rglob("report.html"))
    assert leaking(".", tmp_path / "bucket") == []


def test_local_files_keep_the_arguments_for_their_owner_alone():
    with pytest.raises(InputError):
        adapt({"python": refusing, "args": ARGS}, out="run", tracking=False)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["target"]["args"] == ARGS
    assert sorted(leaking("run")) == ["config.yaml", "run.json"]
    assert {stat.S_IMODE(Path("run", name).stat().st_mode) for name in leaking("run")} == {0o600}
    assert "kumquat" not in json.loads(Path("run/run.json").read_text())["error"]


@pytest.mark.slow
def test_sync_withholds_what_an_older_run_stored(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "cli/version_1/run", tmp_path / "run")
    state = json.loads((run / "run.json").read_text()) | {"error": "401 for kumquat-1"}
    state["parameters"]["source.args.accessToken"] = "kumquat-1"
    (run / "run.json").write_text(json.dumps(state))
    (run / "config.yaml").write_text("source: {factory: 'a:b', args: {accessToken: kumquat-1}}")
    sync(str(run))
    assert tracked_run().data.tags["error"] == "401 for <hidden>"
    assert leaking(".") == []


@pytest.mark.slow
def test_a_sweep_shows_only_what_is_swept(ray_cluster, tmp_path):
    target = {"factory": f"{__file__}:refusing", "args": ARGS}
    sweep = {"parameters": {"target.args.speed": [1234]}}
    out = (tmp_path / "bucket").as_uri()
    file = write_config(tmp_path / "a.yaml", Robot(tmp_path), target=target, sweep=sweep, out=out)
    (trial,) = run_sweep(read_sweep(file, ["workers=0"])).trials
    assert "ConnectionError" in trial.error, "The driver's variable did not reach the trial."
    assert list(tmp_path.glob("bucket/tune/*/*.pkl"))
    assert leaking(".", tmp_path / "bucket") == []
    saved = yaml.safe_load((tmp_path / "bucket/trials/speed=1234/config.yaml").read_text())
    assert saved["target"]["args"]["speed"] == 1234


def test_variables_are_text_and_may_be_escaped(monkeypatch):
    monkeypatch.setenv("PIN", "0123")
    args = {"pin": "${PIN}", "url": ["tcp://${PIN}:1"], "template": "$${PIN} costs $5"}
    seen = {}
    config = environment(
        {"python": lambda **given: seen.update(given) or gym.make(GRID), "args": args}
    )
    config.maker()()
    assert seen == {"pin": "0123", "url": ["tcp://0123:1"], "template": "${PIN} costs $5"}
    monkeypatch.delenv("PIN")
    with pytest.raises(InputError, match=r"args.pin needs the environment variable PIN"):
        config.maker()


def test_a_variable_in_the_wrong_place_is_named():
    with pytest.raises(InputError, match=r"out: \$\{RUNS\} is filled in only under"):
        make_config({"policy": staircase, "source": GRID, "out": "${RUNS}/a"})
    Path("run.yaml").write_text("target: {args: {pin: ${PIN}}}")
    with pytest.raises(InputError, match="a variable needs quotes"):
        read_config("run.yaml")


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text("abc/@#%'\\\n é", min_size=1))
def test_an_error_loses_a_secret_however_it_quotes_it(tail):
    secret = f"kumquat{tail}"
    assert "kumquat" not in scrubbed(f"{secret} or {secret!r} or {[secret]}", [secret])


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("no route to amqp://me:kumquat@10.0.0.2:5672/a", "@10.0.0.2:5672/a"),
        ("postgresql://me:a/b@kumquat@db failed", "@db failed"),
        ("403 for https://host/a?X-Amz-Signature=kumquat&k=kumquat", "https://host/a?"),
        ("sent {'Authorization': 'Bearer kumquat'}", "Authorization"),
        ("the key kumquat-9 was refused", "was refused"),
    ],
)
def test_an_error_loses_the_secrets_that_were_no_argument(text, kept, monkeypatch):
    monkeypatch.setenv("ROBOT_TOKEN", "kumquat-9")
    assert "kumquat" not in scrubbed(text)
    assert kept in scrubbed(text)
