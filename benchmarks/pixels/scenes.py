"""Real scenes, each with a scripted policy that finds things by their colour.

The games need the extras `atari` and `box2d`. The table needs `mujoco`, and OpenGL: MUJOCO_GL=egl.
"""

import gymnasium as gym
import numpy as np

TOLERANCE = 40
"""The sum over a pixel's colours of how far each may be off, of 255."""
STEPS = {"pong": 500, "breakout": 500, "racing": 300, "table": 30, "two cameras": 30}


def centre(frames, colour, tolerance=TOLERANCE):
    """(N, 2) the mean row and column of the pixels with that colour, or NaN."""
    found = np.abs(frames - np.array(colour, dtype=np.float32)).sum(axis=-1) < tolerance
    count = found.sum(axis=(1, 2))
    sums = [found.sum(axis=2 - axis) @ np.arange(found.shape[1 + axis]) for axis in (0, 1)]
    return np.transpose(sums / np.where(count, count, np.nan))


def atari(game, frameskip):
    """The playing field at 80 × 80, with sticky actions."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gym.make(f"ALE/{game}-v5", frameskip=frameskip, max_episode_steps=STEPS[game.lower()])
    space = gym.spaces.Box(0, 255, (80, 80, 3), np.uint8)
    return gym.wrappers.TransformObservation(env, lambda frame: frame[34:194:2, ::2], space)


def pong():
    return atari("Pong", 2)


def play_pong(frames):
    """Keep the green bat level with the white ball."""
    ball = np.nan_to_num(centre(frames, (236, 236, 236))[:, 0], nan=40)
    gap = ball - centre(frames, (92, 186, 92))[:, 0]
    return np.select([gap < -2.5, gap > 2.5], [2, 3], 0)


def breakout():
    return atari("Breakout", 4)


def play_breakout(frames):
    """Keep the red bat under the red ball, and serve when there is none."""
    ball = centre(frames[:, 30:77], (200, 72, 72))[:, 1]
    gap = ball - centre(frames[:, 78:, 4:76], (200, 72, 72))[:, 1] - 4
    return np.select([gap > 3, gap < -3], [2, 3], 1)


def racing():
    return gym.make("CarRacing-v3", max_episode_steps=STEPS["racing"])


def drive(frames):
    """Steer the red car for the grey road ahead of it, and hold the speed that the bar shows."""
    car = centre(frames[:, 64:80, 40:56], (204, 0, 0), 60)[:, 1] + 40
    road = centre(frames[:, 56:64, 24:72], (104, 104, 104))[:, 1] + 24
    speed = frames[:, 86:94, 12:14].mean(axis=(1, 2, 3)) / 255
    steering = np.nan_to_num((road - car) / 25).clip(-1, 1)
    gas = (3 * (0.25 - speed)).clip(0, 0.4) * np.isfinite(car)
    return np.column_stack([steering, gas, 0 * gas])


TABLE = """<mujoco>
  <visual><quality shadowsize="256" offsamples="0"/></visual>
  <asset>
    <texture name="wood" type="2d" builtin="checker" rgb1=".35 .3 .25" rgb2=".25 .22 .2"
      width="32" height="32"/>
    <material name="wood" texture="wood" texrepeat="1.3 1.7" texuniform="true"/>
  </asset>
  <worldbody>
    <light pos="1 -1 4" dir="-.2 .2 -1"/>
    <camera name="front" pos="0 -2 2.6" xyaxes="1 0 0 0 .8 .6"/>
    <camera name="side" pos="2.4 .3 2" xyaxes="0 1 0 -.65 0 .75"/>
    <geom type="plane" size="1.5 1.5 .1" material="wood"/>
    <geom type="box" pos="-.9 1.25 .2" size=".3 .1 .2" rgba=".6 .6 .6 1"/>
    <body mocap="true"><geom type="sphere" size=".16" rgba=".5 .7 1 1"/></body>
    <body mocap="true"><geom type="cylinder" size=".22 .01" rgba=".1 .9 .1 1"/></body>
    <body mocap="true"><geom type="cylinder" size=".22 .01" rgba=".9 .1 .1 1"/></body>
  </worldbody>
</mujoco>"""


class Table(gym.Env):
    """Push a blue ball onto the green disc, seen in perspective with lights and shadows."""

    action_space = gym.spaces.Box(-1, 1, (2,))
    picture = gym.spaces.Box(0, 255, (48, 48, 3), np.uint8)

    def __init__(self, has_two=False):
        import mujoco

        self.model = mujoco.MjModel.from_xml_string(TABLE)
        self.data, self.renderer = mujoco.MjData(self.model), mujoco.Renderer(self.model, 48, 48)
        self.place, self.has_two = mujoco.mj_forward, has_two
        both = {"front": self.picture, "side": self.picture, "speed": gym.spaces.Box(-1, 1, (2,))}
        self.observation_space = gym.spaces.Dict(both) if has_two else self.picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        places = self.np_random.uniform(-0.8, 0.8, (3, 2))
        self.data.mocap_pos[:] = np.column_stack([places, [0.16, 0.02, 0.01]])
        self.speed = np.zeros(2, dtype=np.float32)
        return self._observation(), {}

    def step(self, action):
        ball, goal, _ = self.data.mocap_pos[:, :2]
        self.speed = (self.speed + np.clip(action, -1, 1).astype(np.float32)) / 2
        ball[:] = np.clip(ball + 0.12 * self.speed, -1, 1)
        distance = float(np.linalg.norm(ball - goal))
        return self._observation(), -distance, distance < 0.25, False, {}

    def close(self):
        self.renderer.close()

    def _observation(self):
        if not self.has_two:
            return self._frame("front")
        return {"front": self._frame("front"), "side": self._frame("side"), "speed": self.speed}

    def _frame(self, camera):
        self.place(self.model, self.data)
        self.renderer.update_scene(self.data, camera)
        return self.renderer.render()


def table():
    return gym.wrappers.TimeLimit(Table(), STEPS["table"])


def push(frames):
    """From the pixels that are mostly blue towards those that are mostly green."""
    red, green, blue = np.moveaxis(frames.astype(np.float32), -1, 0)
    masks = (blue > np.maximum(red, green) + 20, green > np.maximum(red, blue) + 50)
    ball, goal = (centre(mask[..., None], [1], 0.5) for mask in masks)
    down, right = np.nan_to_num(goal - ball).T
    return (np.column_stack([right, -down]) / 4).clip(-1, 1)


def two_cameras():
    return gym.wrappers.TimeLimit(Table(has_two=True), STEPS["two cameras"])


def push_by_both(observations):
    """Each camera steers along the axis that it sees from the side, and the speed damps it."""
    ways = [push(observations[camera])[:, 0] for camera in ("front", "side")]
    return (np.column_stack(ways) - 0.2 * observations["speed"]).clip(-1, 1)


SCENES = {
    "pong": (pong, play_pong),
    "breakout": (breakout, play_breakout),
    "racing": (racing, drive),
    "table": (table, push),
    "two cameras": (two_cameras, push_by_both),
}
