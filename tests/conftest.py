"""Every test runs with Ray's and MLflow's reporting off, in temporary folders."""

import os
from pathlib import Path

import pytest

from tail_dist.cluster.embedded import SILENT, ray_session

# Set before anything imports Ray, MLflow or a BLAS, which read these once.
os.environ.update(SILENT, MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
for threads in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")
os.environ.pop("RAY_ADDRESS", None)

POLICIES = os.environ.get("TAIL_DIST_POLICIES") and Path(os.environ["TAIL_DIST_POLICIES"]).resolve()
ROBOTS = os.environ.get("TAIL_DIST_ROBOTS") and Path(os.environ["TAIL_DIST_ROBOTS"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _temporary_home(tmp_path_factory):
    """One home and cache for the session, so that what is learned about a source is shared."""
    home, shared = tmp_path_factory.mktemp("home"), tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    # Without this file, a full Ray head asks the cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture(autouse=True)
def _temporary_working_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("working")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")


@pytest.fixture(scope="session")
def policies_dir():
    """The folder of pretrained policies from the RL Baselines3 Zoo."""
    if not POLICIES:
        pytest.skip("TAIL_DIST_POLICIES does not name a folder of pretrained policies")
    return POLICIES


@pytest.fixture(scope="session")
def robots_dir():
    """The folder of public walking robots, each with its scene and policy."""
    if not ROBOTS:
        pytest.skip("TAIL_DIST_ROBOTS does not name a folder of robots")
    return ROBOTS


@pytest.fixture(scope="session")
def ray_cluster(_temporary_home):
    """One real embedded cluster, which stays up for the rest of the session."""
    with ray_session(cpus=4):
        yield
