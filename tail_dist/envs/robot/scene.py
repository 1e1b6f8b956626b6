"""Loading an MJCF scene, and giving its joints the deploy loop's servos."""

from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np

from tail_dist.errors import InputError


def load_scene(path: Path) -> mujoco.MjModel:
    """The scene, less its textures and any missing meshes that are only for show."""
    if not path.is_file():
        raise InputError(f"There is no scene at {path}.")
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        _drop_missing_meshes(spec, path.parent / spec.meshdir)
        for texture in spec.textures:
            # Nothing is rendered, and they take nine tenths of the time to load.
            texture.file, texture.builtin = "", mujoco.mjtBuiltin.mjBUILTIN_FLAT
            texture.width = texture.height = 2
        return spec.compile()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {path}: {str(error).strip()}") from error


def _drop_missing_meshes(spec: mujoco.MjSpec, folder: Path) -> None:
    missing = {
        mesh.name or Path(mesh.file).stem: mesh
        for mesh in spec.meshes
        if mesh.file and not (folder / mesh.file).exists()
    }
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for geom in [geom for geom in spec.geoms if geom.meshname in missing]:
        collides = geom.contype or geom.conaffinity or geom.name in paired
        weighs = not geom.parent.explicitinertial and geom.parent.name != "world"
        weighs &= (geom.density if np.isnan(geom.mass) else geom.mass) > 0
        if collides or weighs:
            raise InputError(
                f"The mesh {folder / missing[geom.meshname].file} is missing. It is not only for "
                f"show: it {'collides' if collides else 'gives its body a mass'}."
            )
        spec.delete(geom)
    for mesh in missing.values():
        spec.delete(mesh)


def motors_of(model: mujoco.MjModel, joints: Sequence[str] | None) -> np.ndarray:
    """(joints,) the actuator of each named joint, or all that drive one, in the scene's order."""
    driving = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
    motors = {model.joint(model.actuator_trnid[at, 0]).name: at for at in driving}
    if not motors or len(motors) < len(driving):
        raise InputError("Each joint that the policy drives needs just one actuator in the scene.")
    if unknown := [name for name in joints or () if name not in motors]:
        raise InputError(
            f"joints: The scene has no actuated joint {unknown[0]!r}. It has {', '.join(motors)}."
        )
    return np.array([motors[name] for name in joints or motors])


def is_servo(model: mujoco.MjModel) -> np.ndarray:
    """(actuators,) which take a position."""
    is_affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    return is_affine & (model.actuator_biasprm[:, 1] < 0)


def set_gains(
    model: mujoco.MjModel, motors: np.ndarray, stiffness: np.ndarray, damping: np.ndarray
) -> None:
    """Make each motor apply stiffness × (target − q) − damping × dq at every physics step.

    MuJoCo then does a whole control step in one call, which is twice as fast as a Python loop.
    """
    gear = model.actuator_gear[motors, 0]
    for motor in motors[~is_servo(model)[motors] & model.actuator_ctrllimited[motors]]:
        # A torque motor's control range is its torque limit, and no limit on a target.
        torques = model.actuator_ctrlrange[motor] * model.actuator_gainprm[motor, 0]
        if model.actuator_forcelimited[motor]:
            torques = torques.clip(*model.actuator_forcerange[motor])
        model.actuator_forcerange[motor] = torques
        model.actuator_forcelimited[motor], model.actuator_ctrllimited[motor] = True, False
    model.actuator_forcerange[motors] = np.sort(model.actuator_forcerange[motors] * gear[:, None])
    model.actuator_gear[motors, 0] = 1
    model.actuator_biastype[motors] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gainprm[motors, 0] = stiffness
    model.actuator_biasprm[motors, :3] = np.column_stack([0 * gear, -stiffness, -damping])
