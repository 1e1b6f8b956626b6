"""The copy of the target in which an estimator is trained."""

import numpy as np
import pytest

from benchmarks.repair.tasks import TASKS, Bench
from tail_dist.envs.distortions import distort
from tail_dist.faults import Hypothesis
from tail_dist.faults.relative_actions import AccumulatingActions
from tail_dist.methods.identify import estimator
from tail_dist.methods.identify.rehearsal import Faulty
from tail_dist.methods.identify.repair import inverse_of
from tests.methods.auto.arm import Arm, reach
from tests.methods.faults.conftest import studied

LATE = {"kind": "delay", "steps": 2}


class BegunError(Exception):
    pass


@pytest.fixture
def trainer_for(policies_dir, monkeypatch):
    def begin(trainer, *_):
        raise BegunError(trainer)

    def trainer_for(task, specs, seed):
        bench = Bench.of(TASKS[task], policies_dir, None)
        with pytest.raises(BegunError) as stopped:
            bench.adapt(lambda: distort(bench.make_source(), specs), 3000, seed)
        return stopped.value.args[0]

    monkeypatch.setattr(estimator._Trainer, "collect", begin)
    return trainer_for


@pytest.mark.parametrize("seed", [10, pytest.param(12, marks=pytest.mark.slow)])
def test_a_runners_rough_motion_is_taken_for_neither_noise_nor_a_gap(trainer_for, seed):
    trainer = trainer_for("HalfCheetah", [LATE], seed)
    assert not trainer.noise.any()
    assert (trainer.physics.strength, trainer.physics.lag, trainer.doubt) == (1, 0, 0)


def test_noise_that_the_target_has_is_in_its_copy(trainer_for):
    deviation = np.repeat([0.003, 0.1], [5, 6])
    trainer = trainer_for("Hopper", [{"kind": "noise", "deviation": deviation.tolist()}, LATE], 10)
    assert (deviation / 2 < trainer.noise).all() and (trainer.noise < 2 * deviation).all()


def test_actions_that_accumulate_are_rehearsed_from_the_reset_on():
    source = studied(Arm, lambda seen: reach(seen) / 2, 60)
    summing = Hypothesis() + AccumulatingActions(source.structure)

    def felt(hypothesis):
        undo = inverse_of(source, hypothesis)
        faulty = Faulty(source.problem.policies[0], source.structure, hypothesis, undo, memory=4)
        return faulty.run(source, 1, 60, np.random.default_rng(0))[0].actions

    np.testing.assert_allclose(felt(summing), felt(Hypothesis()), atol=1e-5)
