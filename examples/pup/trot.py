"""A scripted trot for Pup, which stands in for a trained policy.

Diagonal legs step together. The feet push against any tilt, and the strides correct the turn rate.
"""

import numpy as np

LINK, GYRO_SCALE, ACTION_SCALE = 0.16, 0.25, 0.25
POSE = np.array([[side * 0.1, 0.7, -1.4] for side in (1, -1, 1, -1)]).ravel()
FRONT, LEFT = np.array([1, 1, -1, -1]), np.array([1, -1, 1, -1])
HIP_X, HIP_Y = 0.16 * FRONT, 0.06 * LEFT


def trot(observations: np.ndarray) -> np.ndarray:
    """(batch, 47) observations -> (batch, 12) actions."""
    gyro, gravity, command, q, _, last_action, clock = np.split(
        observations, [3, 6, 9, 21, 33, 45], axis=1
    )
    roll_rate, pitch_rate, turn_rate = gyro.T[..., None] / GYRO_SCALE
    nose_down, left_down, _ = gravity.T[..., None]
    forward, sideways, turn = command.T[..., None]
    sin, cos = clock.T[..., None] * FRONT * LEFT

    # Where each foot should be, in metres from its hip.
    turn = turn + 0.3 * (turn - turn_rate)
    sweep = -0.06 * cos
    x = sweep * (forward - turn * HIP_Y) - 0.07 - 0.5 * nose_down
    y = sweep * (sideways + turn * HIP_X) + 0.022 * LEFT - 0.095 * left_down
    depth = 0.247 - 0.044 * sin.clip(0)
    depth += HIP_X * (1.25 * nose_down + 0.004 * pitch_rate)
    depth += HIP_Y * (1.4 * left_down - 0.07 * roll_rate)

    wanted = joint_angles(x, y, depth) - POSE
    action = (wanted + 0.22 * (wanted - q)) / ACTION_SCALE
    return 0.45 * last_action + 0.55 * action


def joint_angles(x: np.ndarray, y: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Each foot's place from its hip, (batch, 4) each -> (batch, 12) hip, thigh and knee angles."""
    below = np.hypot(y, depth)
    bend = np.arccos((np.hypot(x, below) / (2 * LINK)).clip(0.2, 0.98))
    angles = np.arctan2(y, depth), bend - np.arctan2(x, below), -2 * bend
    return np.stack(angles, axis=-1).reshape(len(x), -1)
