"""Other tools' configs as a robot's description: unitree_rl_gym's, and Isaac Lab's env.yaml."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, PositiveFloat, PositiveInt

from tail_dist.episodes.stored import reading
from tail_dist.errors import InputError
from tail_dist.validation import Strict, validated

_ROOT = "{LEGGED_GYM_ROOT_DIR}/"
_UNITREE_CLOCK = {"period": 0.8}
_COMMAND_SPREAD = {"forward": 0.3, "sideways": 0.3, "turn": 0.5}
"""A source whose commands never vary would take any other command for a fault."""
_ISAAC_TERMS = {
    "base_lin_vel": "linvel",
    "base_ang_vel": "gyro",
    "projected_gravity": "gravity",
    "generated_commands": "command",
    "joint_pos_rel": "q",
    "joint_vel_rel": "dq",
    "joint_vel": "dq",
    "last_action": "last_action",
}
_ISAAC_COMMANDS = {"forward": "lin_vel_x", "sideways": "lin_vel_y", "turn": "ang_vel_z"}
_OWN_FACTORY = "List the others, and add it in a factory of your own."
_NEVER_REACHED = 100
"""A clip this wide is a safety stop."""


@dataclass
class Translation:
    """A description's keys, and what the file left unsaid. The user's own keys answer that."""

    given: Mapping[str, Any]
    keys: dict[str, Any] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def assume(self, key: str, value: Any, what: str) -> None:
        self.keys[key] = value
        if key not in self.given:
            self.assumed.append(f"{key}: {what}")

    def lack(self, key: str, what: str) -> None:
        if key not in self.given:
            self.missing.append(f"{key}: {what}")


def is_deploy_config(data: Mapping[str, Any]) -> bool:
    return "default_angles" in data or ("decimation" in data and "sim" in data)


def translated(file: Path, data: Mapping[str, Any], given: Mapping[str, Any]) -> Translation:
    result = Translation(given)
    with reading(file, "a robot's config"):
        if "default_angles" in data:
            _from_unitree(file, validated(_Unitree, data), result)
        else:
            _from_isaac_lab(file, data, result)
    if result.missing:
        raise InputError(
            "\n- ".join([f"{file} leaves this unsaid:", *result.missing])
            + "\nGive each under `args`, as in source.args.scene=scene.xml."
        )
    return result


class _Unitree(Strict):
    """The keys that its configs for MuJoCo and for the real robot have between them."""

    model_config = ConfigDict(extra="ignore")

    xml_path: str | None = None
    simulation_dt: PositiveFloat | None = None
    control_decimation: PositiveInt = 0
    control_dt: PositiveFloat | None = None
    kps: tuple[float, ...]
    kds: tuple[float, ...]
    default_angles: tuple[float, ...]
    action_scale: float | tuple[float, ...]
    lin_vel_scale: float | None = None
    ang_vel_scale: float
    dof_pos_scale: float
    dof_vel_scale: float
    cmd_scale: tuple[float, float, float]
    num_obs: int
    cmd_init: tuple[float, float, float] = (0.5, 0, 0)
    max_cmd: tuple[float, float, float] | None = None


def _from_unitree(file: Path, data: _Unitree, result: Translation) -> None:
    """The file has the scales. The terms' order and the clock are in the deploy script."""
    _find_scene(file, data.xml_path, result)
    if step := data.control_dt or (data.simulation_dt or 0) * data.control_decimation:
        result.keys["control_rate"] = round(1 / step, 9)
    else:
        result.lack("control_rate", "it has no control_dt, or simulation_dt and control_decimation")
    result.keys |= {
        "physics_step": data.simulation_dt,
        "default_pose": data.default_angles,
        "gains": {"stiffness": data.kps, "damping": data.kds},
        "action_scale": data.action_scale,
    }
    result.assume("joints", None, "the scene's actuators, in its order")
    if data.max_cmd:
        ranges = [(-most, most) for most in data.max_cmd]
        result.keys["commands"] = dict(zip(_COMMAND_SPREAD, ranges, strict=True))
    else:
        spreads = zip(_COMMAND_SPREAD.items(), data.cmd_init, strict=True)
        commands = {name: (at - spread, at + spread) for (name, spread), at in spreads}
        result.assume("commands", commands, f"within 0.3 m/s and 0.5 rad/s of {data.cmd_init}")

    terms: dict[str, Any] = {
        "gyro": data.ang_vel_scale,
        "gravity": 1,
        "command": data.cmd_scale,
        "q": data.dof_pos_scale,
        "dq": data.dof_vel_scale,
        "last_action": 1,
    }
    further = data.num_obs - 9 - 3 * len(data.default_angles)
    if further == 2:
        terms["clock"] = 1
    elif further == 3 and data.lin_vel_scale:
        terms = {"linvel": data.lin_vel_scale, **terms}
    elif further:
        result.lack("observation", f"the terms that make up num_obs: {data.num_obs}")
    result.assume("observation", terms, f"in the order {', '.join(terms)}")
    if "clock" in (result.given.get("observation") or terms):
        result.assume("clock", _UNITREE_CLOCK, "sin and cos, with a period of 0.8 s")


def _find_scene(file: Path, named: str | None, result: Translation) -> None:
    """Under any folder above the config, which may be the project's root, or else beside it."""
    folders = file.absolute().parents
    places = [folder / named.removeprefix(_ROOT) for folder in folders] if named else []
    beside = folders[0] / (Path(named).name if named else "scene.xml")
    if scene := next(filter(Path.is_file, places), None):
        result.keys["scene"] = scene
    elif beside.is_file():
        result.assume("scene", beside, str(beside))
    else:
        result.lack("scene", f"where {named} is" if named else "the robot and a floor, as MJCF")


def _from_isaac_lab(file: Path, data: Mapping[str, Any], result: Translation) -> None:
    _find_scene(file, None, result)
    if "observations" not in data or not isinstance(data.get("actions"), Mapping):
        raise InputError(
            "It is of a direct Isaac Lab task, whose observations and actions are in its "
            "code. Describe the robot in a YAML of its own."
        )
    step, robot = data["sim"]["dt"] * data["decimation"], data["scene"]["robot"]
    result.keys |= {
        "control_rate": round(1 / step, 9),
        "episode_steps": round(data["episode_length_s"] / step),
    }
    terms = _isaac_terms(data["observations"]["policy"], result)
    if "command" in terms:
        ranges = data["commands"][terms["command"]["params"]["command_name"]].get("ranges") or {}
        if set(_ISAAC_COMMANDS.values()) <= set(ranges):
            result.keys["commands"] = {ours: ranges[key] for ours, key in _ISAAC_COMMANDS.items()}
        else:
            result.lack("commands", "the file's are no velocities")

    action, *others = filter(None, data["actions"].values())
    is_servo = action["class_type"].endswith(":JointPositionAction")
    if others or not is_servo or not action["use_default_offset"]:
        raise InputError("Its actions must be one JointPositionAction with use_default_offset.")
    if any(map(_is_tight, (action.get("clip") or {}).values())):
        result.assumed.append("The clip of the joints' targets is left out.")
    result.assumed.append("Masses, torque limits and the starting height are the scene's.")
    if joints := _isaac_joints(action, terms, result):
        result.keys |= {
            "joints": joints,
            "default_pose": [_of(joint, robot["init_state"]["joint_pos"], 0) for joint in joints],
            "action_scale": [_of(joint, action["scale"], 1) for joint in joints],
        }
        _isaac_gains(robot["actuators"], joints, result)


def _isaac_terms(group: Mapping[str, Any], result: Translation) -> dict[str, Any]:
    """The policy's terms by our names."""
    terms = {}
    for name, term in group.items():
        if not isinstance(term, Mapping):
            continue
        ours = _ISAAC_TERMS.get(term["func"].rpartition(":")[2])
        history = max(group.get("history_length") or 0, term.get("history_length") or 0)
        if ours is None or ours in terms:
            result.lack("observation", f"{name} is no term of a description. {_OWN_FACTORY}")
        elif history > 1 or term.get("modifiers"):
            result.lack("observation", f"{name} has a history or modifiers. {_OWN_FACTORY}")
        elif _is_tight(term.get("clip")):
            result.assumed.append(f"The clip of {name} is left out.")
        terms[ours or name] = term
    result.keys["observation"] = {name: term.get("scale") for name, term in terms.items()}
    return terms


def _isaac_joints(
    action: Mapping[str, Any], terms: Mapping[str, Any], result: Translation
) -> Sequence[str] | None:
    """The policy's joints in its order, which is the USD file's unless every part lists it."""
    parts = [action]
    for term in filter(None, map(terms.get, ("q", "dq"))):
        parts.append((term.get("params") or {}).get("asset_cfg") or {})
    joints = result.given.get("joints")
    if joints is None and all(part.get("preserve_order") for part in parts):
        listed = action["joint_names"]
        joints = listed if all(re.fullmatch(r"\w+", name) for name in listed) else None
    if joints is None:
        result.lack("joints", "their names in the policy's order: Isaac Lab's robot.joint_names")
        return None
    for part in parts:
        patterns = part.get("joint_names") or [".*"]
        patterns = [patterns] if isinstance(patterns, str) else patterns
        chosen = [joint for each in patterns for joint in joints if re.fullmatch(each, joint)]
        if not part.get("preserve_order"):
            chosen.sort(key=joints.index)
        if chosen != list(joints):
            raise InputError(
                "The actions, the angles and the speeds must be of the same joints in one "
                f"order, but {', '.join(patterns)} does not select {', '.join(joints)}."
            )
    return joints


def _isaac_gains(actuators: Mapping[str, Any], joints: Sequence[str], result: Translation) -> None:
    gains: dict[str, list[Any]] = {"stiffness": [], "damping": []}
    for joint in joints:
        groups = (one for one in actuators.values() if _matching(joint, one["joint_names_expr"]))
        group: Mapping[str, Any] = next(groups, {})
        for name, values in gains.items():
            values.append(_of(joint, group.get(name), None))
    if None in gains["stiffness"] + gains["damping"]:
        result.lack("gains", "some are in the USD file, or a network stands for the motors")
    result.keys["gains"] = gains


def _of(joint: str, values: Any, default: Any) -> Any:
    """A joint's own of one value for all, or of values by patterns of names."""
    if not isinstance(values, Mapping):
        return values
    pattern = _matching(joint, values)
    return default if pattern is None else values[pattern]


def _matching(joint: str, patterns: Any) -> str | None:
    return next((pattern for pattern in patterns if re.fullmatch(pattern, joint)), None)


def _is_tight(clip: Sequence[float] | None) -> bool:
    return clip is not None and min(map(abs, clip)) < _NEVER_REACHED
