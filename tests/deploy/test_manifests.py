"""The manifests agree with the package. Nothing here runs Docker or Kubernetes."""

import re
import shlex
from pathlib import Path

import yaml
from mlflow.cli import server
from ray.runtime_env import RuntimeEnv

from tail_dist.config import read_config

REPOSITORY = Path(__file__).parents[2]


def manifests(name):
    return list(yaml.safe_load_all((REPOSITORY / "deploy" / name).read_text()))


def test_the_ray_job_fits_its_own_cluster_and_image():
    job = manifests("rayjob.yaml")[0]["spec"]
    cluster = job["rayClusterSpec"]
    _, _, file, *overrides = shlex.split(job["entrypoint"])
    config = read_config(REPOSITORY / file, overrides)
    cpus = {
        group["groupName"]: group["replicas"]
        * int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
        for group in cluster["workerGroupSpecs"]
    }
    assert cpus == {"rollouts": config.workers, "learner": config.cluster.learner_cpus}
    assert config.out.startswith("s3://")
    assert config.resume
    assert f"ray=={cluster['rayVersion']}" in (REPOSITORY / "constraints.txt").read_text().split()
    assert cluster["authOptions"] == {"mode": "token"}
    assert RuntimeEnv(**yaml.safe_load(job["runtimeEnvYAML"])).env_vars()["MLFLOW_TRACKING_URI"]


def test_mlflow_accepts_the_servers_options_and_asks_for_a_password():
    (container,) = manifests("mlflow.yaml")[0]["spec"]["template"]["spec"]["containers"]
    options = server.make_context("server", container["command"][2:]).params
    assert options["app_name"] == "basic-auth"


def test_the_image_copies_files_that_exist_and_are_not_ignored():
    dockerfile = (REPOSITORY / "deploy/Dockerfile").read_text()
    lines = re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", dockerfile, flags=re.MULTILINE)
    sources = {name for line in lines for name in line.split()}
    allowed = re.findall(r"!(.*)", (REPOSITORY / "deploy/Dockerfile.dockerignore").read_text())
    assert sources == set(allowed)
    assert all((REPOSITORY / name).exists() for name in sources)
