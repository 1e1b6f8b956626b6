"""The paper's method: Algorithm 1, its adversarial form, and their parts."""

from tail_dist.methods.tail.algorithm import run_adversarial, run_tail
from tail_dist.methods.tail.cloning import clone_policy
from tail_dist.methods.tail.trainable import Scaling, trainable, with_network

__all__ = [
    "Scaling",
    "clone_policy",
    "run_adversarial",
    "run_tail",
    "trainable",
    "with_network",
]
