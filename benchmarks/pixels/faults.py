"""The cells: a budget, and a distortion for each seed."""

import numpy as np

ORDERS = ("BGR", "GRB", "BRG", "RBG", "GBR")
SIDES = {
    "grid": 40,
    "minigrid": 36,
    "pong": 80,
    "breakout": 80,
    "racing": 96,
    "table": 48,
    "two cameras": 48,
}
SIZES = ((0.8, 0.8), (1.05, 1.05), (1.5, 2), (0.75, 1), (1.2, 1.2))
"""Of resized frames, as shares of the height and the width."""
BUDGETS = {
    "order": 500,
    "flip": 500,
    "turn": 500,
    "range": 500,
    "combined": 500,
    "prism": 5_000,
    "grey": 10_000,
    "same grey": 10_000,
    "small patch": 10_000,
    "large patch": 10_000,
}


SCENE_STEPS = 3_000
GAME_FAULTS = ("order", "flip", "combined", "grey", "resized", "cropped")
SCENE_FAULTS = {
    "pong": GAME_FAULTS,
    "breakout": GAME_FAULTS,
    "racing": ("flipped BGR", "grey"),
    "table": ("combined", "grey", "resized", "cropped"),
    "two cameras": ("exchanged",),
}


def faults_of(task: str) -> tuple[str, ...]:
    return SCENE_FAULTS.get(task, tuple(BUDGETS))


def distortions(fault: str, task: str, seed: int) -> list[dict]:
    rng, side = np.random.default_rng([seed, 8]), SIDES[task]
    order = {"kind": "channel_order", "order": ORDERS[seed % 5]}
    flip = {"kind": "flip", "direction": ("vertical", "horizontal")[seed % 2]}
    turn = {"kind": "turn", "degrees": (180, 90, 270)[seed % 3]}
    scale = {"kind": "range", "black": (0, 0, -1)[seed % 3]}
    layout = [{"kind": "transpose_channels"}] * (seed % 3 == 1)
    right, down = rng.uniform(-0.06, 0.06, 2) * side
    prism = [
        {"kind": "prism", "degrees": (30, -22, 11)[seed % 3], "right": right, "down": down},
        {"kind": "brightness", "factor": rng.uniform(0.6, 0.9, 3).tolist(), "offset": 0.08},
        {"kind": "gamma", "gamma": float(np.exp(rng.uniform(-0.5, 0.5)))},
    ]
    greys = ({}, {"channels": 3}, {"weights": [0.2126, 0.7152, 0.0722]})
    blue = rng.uniform(0.1, 0.4)
    # The grid's goal and decoy share a grey, and MiniGrid's red agent and its black floor.
    red = 0 if task == "minigrid" else (1 - blue) / 2 + blue / 16

    def patch(share: float) -> list[dict]:
        size = round(share * side)
        top, left = rng.integers(side // 6, side - side // 6 - size, 2).tolist()
        return [{"kind": "occlude", "top": top, "left": left, "height": size, "width": size}]

    height, width = (round(side * share) for share in SIZES[seed % 5])
    cuts = np.random.default_rng([seed, 9]).integers(side // 16 + 1, size=4).tolist()

    return {
        "flipped BGR": [flip, {"kind": "channel_order"}],
        "resized": [{"kind": "resize", "height": height, "width": width}],
        "cropped": [
            {"kind": "crop", **dict(zip(("top", "bottom", "left", "right"), cuts, strict=True))}
        ],
        "exchanged": [{"kind": "exchange_cameras", "first": "front", "second": "side"}],
        "order": [order],
        "flip": [flip],
        "turn": [turn],
        "range": [scale, *layout],
        "combined": [order, *[flip] * (seed > 0), turn, scale, *layout],
        "prism": [*prism, *[order] * (seed % 2)],
        "grey": [{"kind": "grey", **greys[seed % 3]}],
        "same grey": [{"kind": "grey", "weights": [red, 1 - red - blue, blue]}],
        "small patch": patch(0.1),
        "large patch": patch(0.3),
    }[fault]
