"""A deploy loop as users write it, with its joints in the wrong order. It prints its return.

Arguments: the folder that holds robot.mjb, loop.json and undo.py, and the action to feed back.
"""

import json
import runpy
import sys
from pathlib import Path

import mujoco
import numpy as np

sys.modules["tail_dist"] = None
folder, feeds_back = Path(sys.argv[1]), sys.argv[2]
given = json.loads((folder / "loop.json").read_text())
exported = runpy.run_path(folder / "undo.py")
if given["policy"].endswith(".onnx"):
    import onnxruntime

    session = onnxruntime.InferenceSession(given["policy"])

    def policy(batch):
        return session.run(None, {session.get_inputs()[0].name: batch})[0]
elif given["policy"].endswith(".pt"):
    import torch

    def policy(batch):
        return network(torch.from_numpy(batch)).detach().numpy()
else:
    policy = runpy.run_path(given["policy"])["trot"]

model = mujoco.MjModel.from_binary_path(str(folder / "robot.mjb"))
data = mujoco.MjData(model)
joints = [model.joint(name) for name in given["joints"]]
angles, speeds = [own.qposadr[0] for own in joints], [own.dofadr[0] for own in joints]
motors = [model.actuator_trnid[:, 0].tolist().index(own.id) for own in joints]
imu, site = mujoco.mjtObj(given["imu"][0]), given["imu"][1]
total = 0.0
for start in given["starts"]:
    if given["policy"].endswith(".pt"):  # It keeps its state inside.
        network = torch.jit.load(given["policy"])
    mujoco.mj_resetData(model, data)
    data.qpos[:], data.qvel[:] = start["qpos"], start["qvel"]
    last_action, velocity = np.zeros(len(joints)), np.zeros(6)
    for step in range(given["steps"] + 1):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_objectVelocity(model, data, imu, site, velocity, 1)
        total += bool(step) * np.exp(-((velocity[[3, 4, 2]] - start["command"]) ** 2) @ [4, 4, 1])
        frames = data.site_xmat if imu == mujoco.mjtObj.mjOBJ_SITE else data.xmat
        phase = 2 * np.pi * given["turns_a_step"] * step
        terms = {
            "linvel": velocity[3:],
            "gyro": velocity[:3],
            "gravity": -frames[site][6:],
            "command": start["command"],
            "q": data.qpos[angles] - given["pose"],
            "dq": data.qvel[speeds],
            "last_action": last_action,
            "clock": [np.sin(phase), np.cos(phase)],
        }
        observation = np.concatenate([terms[name] for name in given["terms"]]) * given["scales"]
        chosen = policy(exported["undo"](np.float32(observation))[None])[0]
        sent = exported["action"](chosen)
        last_action = chosen if feeds_back == "chosen" else sent
        data.ctrl[motors] = given["pose"] + given["action_scale"] * sent
        mujoco.mj_step(model, data, given["substeps"])
sys.stdout.write(str(total))
