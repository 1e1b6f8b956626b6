"""Configs as people write them."""

from pathlib import Path

import pytest

from tail_dist.config import make_config, read_config
from tail_dist.config.sweep import read_sweep
from tail_dist.errors import InputError
from tail_dist.yaml_text import parse_yaml, to_yaml

REPOSITORY = Path(__file__).parents[2]
CLEAN = """\
policy: policies/walker.zip
source: CartPole-v1
target:
  distortions:
    - {kind: wiring, seed: 3}
"""


@pytest.fixture
def read(tmp_path):
    def read(extra="", *overrides, text=CLEAN):
        (tmp_path / "run.yaml").write_text(text + extra, encoding="utf-8")
        return read_config(tmp_path / "run.yaml", overrides)

    return read


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("-2E4", -20000.0),
        (".5", 0.5),
        ("5_000", 5000),
        ("010", 10),
        ("1:30", "1:30"),
        ("2026-01-31", "2026-01-31"),
        ("'1e-3'", "1e-3"),
        ("~", None),
    ],
)
def test_scalars_mean_what_was_typed_and_survive_saving(text, value):
    assert repr(parse_yaml(text, "")) == repr(value)
    assert repr(parse_yaml(to_yaml(value), "")) == repr(value)


def test_a_file_from_windows_reads_the_same(read):
    assert read(text="\ufeff" + CLEAN.replace("\n", "\r\n")) == read()


def test_a_group_that_is_all_comments_keeps_its_defaults(read):
    assert read("tail:\n  # alpha: 9\n") == read()


def test_paths_start_from_the_file_and_in_overrides_from_the_working_folder(read, tmp_path):
    config = read("cache: ~/kept\nout: results\n")
    assert config.policy[0].path == tmp_path / "policies/walker.zip"
    assert (config.out, config.cache) == (str(tmp_path / "results"), Path.home() / "kept")
    config = read("", "policy=other.zip", "out=s3://bucket/run", "target=logs/day.csv")
    assert config.policy[0].path == Path.cwd() / "other.zip"
    assert config.target.recording == Path.cwd() / "logs/day.csv"
    assert config.out == "s3://bucket/run"


@pytest.mark.parametrize("name", ["run #2", "#2", "~runs-of-no-user"])
def test_a_name_in_an_override_is_kept_whole(read, name):
    assert read("", f"out={name}").out == str(Path.cwd() / name)


def test_overrides_reach_into_short_forms_and_lists(read):
    config = read(
        "",
        "source.args.sutton_barto_reward=true",
        "target.distortions.0.seed=4",
        "target.distortions.kind=dense",
        "tail.learning_rate=1e-3",
        "target_steps=2e3",
    )
    assert config.full_target.id == "CartPole-v1"
    assert config.full_target.args == {"sutton_barto_reward": True}
    assert config.full_target.distortions == ({"kind": "dense", "seed": 4},)
    assert (config.tail.learning_rate, config.target_steps) == (0.001, 2000)


def test_a_module_beside_the_file_is_found(read, tmp_path):
    (tmp_path / "beside_the_file.py").write_text("def make(size):\n    return size\n")
    for name in ("beside_the_file:make", "beside_the_file.py:make"):
        config = read("", "target.args.size=3", text=CLEAN.split("target")[0] + f"target: {name}")
        assert config.target.maker()() == 3
    text = CLEAN.split("target")[0] + f"target: {name}"
    assert read("", "target.factory=builtins:dict", text=text).target.maker()() == {}


def test_a_module_is_the_very_file_that_was_named(read, tmp_path):
    (tmp_path / "sim").mkdir()
    for file in ("sim/namesake.py", "namesake.py"):
        (tmp_path / file).write_text("make = dict\n")
    (tmp_path / "a_script.py").write_text("raise SystemExit\n")

    def maker(name):
        return read(text=f"policy: p.zip\nsource: {name}:make").source.maker()

    maker("sim/namesake.py")
    for name, message in [
        ("namesake.py", r"hidden by .*sim.namesake\.py"),
        ("absent.py", r"no absent\.py in"),
        ("a_script.py", "ran it as a script"),
    ]:
        with pytest.raises(InputError, match=message):
            maker(name)


@pytest.mark.parametrize(
    ("extra", "overrides", "message"),
    [
        ("target_step: 5", [], r"Unknown key 'target_step'. Did you mean 'target_steps'\?"),
        ("", ["tail.alpah=5"], r"Unknown key 'tail.alpah'. Did you mean 'alpha'\?"),
        ("alpha: 5", [], r"Did you mean 'tail.alpha'\?"),
        ("", ["tail.alpha=1"], r"tail: .*(alpha|α).*1"),
        ("", ["tail.alpha=1,5"], r"tail.alpha: .*number.*'1,5'"),
        ("seed: 1\nseed: 2", [], r"line 7: the key 'seed' is given twice"),
        ("seed: [1", [], r"run.yaml, line 6"),
        ("seed:\xa01\nworkers: 1", [], "no-break space"),
        ("seed: yes", [], r"seed: .*whole number"),
        ("workers: -1", [], r"workers: .*0"),
        ("method: magic", [], r"'auto', 'tail' or 'adversarial'"),
        ("", ["seed"], r"key=value"),
        ("", ["target.distortions.3.seed=1"], r"list of 1"),
        ("", ["source.factory=a.b:c"], r"id and factory"),
        ("", ["policy=walker.py"], r"as in walker.py:NAME"),
        ("", ["source=robot.py"], r"as in robot.py:NAME"),
        ("", ["source=robot.v2.py:make"], r"robot.v2.py: rename it"),
        ("channel_names: x, y", [], r"channel_names: .*a list in \[brackets\]"),
        ("channel_names: [x, on]", [], r"channel_names.1: .*in quotes"),
        ("", ["policy=null"], r"source must be a recording"),
    ],
)
def test_a_mistake_is_named(read, extra, overrides, message):
    with pytest.raises(InputError, match=message):
        read(extra, *overrides)


def test_a_file_that_is_missing_or_not_a_config_is_named(read, tmp_path):
    with pytest.raises(InputError, match=r"absent.yaml: No such file"):
        read_config("absent.yaml")
    with pytest.raises(InputError, match="is empty"):
        read(text="# nothing\n")
    (tmp_path / "old.yaml").write_bytes("out: café".encode("cp1252") + b"\n")
    with pytest.raises(InputError, match="not UTF-8"):
        read_config(tmp_path / "old.yaml")


def test_a_saved_config_reads_back_the_same(read):
    config = read(
        "channel_names: [a, '1e3', 'no', 4]\n", "target=log.csv", "target.columns.episode=~"
    )
    assert config.channel_names == ("a", "1e3", "no", "4")
    assert read(text=to_yaml(config.as_data())) == config


def test_a_saved_config_says_what_was_a_python_object():
    config = make_config({"policy": lambda batch: batch, "source": "CartPole-v1"})
    with pytest.raises(InputError, match=r"<lambda> was a Python object"):
        make_config(config.as_data()).policy[0].load(None, None)


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("examples/*.yaml")), ids=lambda f: f.name)
def test_the_examples_are_valid(file):
    assert read_config(file).full_target is not None


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("tune_configs/*")), ids=lambda f: f.name)
def test_the_sweeps_are_valid_and_vary(file):
    configs = [repr(config) for config in read_sweep(file).examples()]
    assert len(set(configs)) == len(configs) >= 4


def test_overrides_fix_a_swept_key_or_sweep_another():
    overrides = ["seed=7", "sweep.parameters.tail.alpha=[2, 3]"]
    sweep = read_sweep(REPOSITORY / "tune_configs/smoke.yaml", overrides)
    assert [(each.seed, each.tail.alpha) for each in sweep.examples()] == [(7, 2), (7, 3)] * 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sweep.parameters.tail.alpha=[2, 0.5]", r"tail: .*0.5"),
        ("sweep.parameters.tail.alpha={uniform: [3, 2]}", "low under high"),
        ("sweep.parameters.tail.alpha={unifrom: [2, 3]}", "Did you mean 'uniform'"),
        ("sweep.parameters.sede=[1, 2]", "Did you mean 'seed'"),
        ("sweep.parameters.out=[a, b]", "cannot be swept"),
        ("sweep.scheduler.name=asha", "needs metric and mode"),
    ],
)
def test_a_mistake_in_a_sweep_is_named(override, message):
    with pytest.raises(InputError, match=message):
        list(read_sweep(REPOSITORY / "tune_configs/smoke.yaml", [override]).examples())


@pytest.mark.parametrize(
    ("changes", "gpus"),
    [
        ({}, 0),
        ({"cluster": {"learner_gpus": 1}}, 1),
        ({"method": "tail"}, None),
        ({"source": "log.csv"}, None),
    ],
)
def test_a_gpu_is_asked_for_only_where_a_network_is_sure_to_be_trained(changes, gpus):
    config = make_config({"policy": "a.zip", "source": "CartPole-v1"} | changes)
    assert config.cluster_settings.learner_gpus == gpus


def test_an_override_inside_a_swept_group_is_refused_and_not_lost():
    with pytest.raises(InputError, match=r"tail\.episodes would be lost"):
        read_sweep(REPOSITORY / "tune_configs/settings.yaml", ["tail.episodes=8"])
