"""A run's settings: from YAML and `key=value` overrides, or from Python."""

from tail_dist.config.inputs import EnvironmentConfig, PolicyConfig
from tail_dist.config.reading import environment, make_config, policy, read_config
from tail_dist.config.schema import Config

__all__ = [
    "Config",
    "EnvironmentConfig",
    "PolicyConfig",
    "environment",
    "make_config",
    "policy",
    "read_config",
]
