"""Small stand-ins that many tests share."""

import os
import random

# A test marked `learns` must pass for any of these. See CONTRIBUTING.md.
SEED = int(os.environ.get("TEST_SEED", "0"))
PRECISION = os.environ.get("TEST_PRECISION", "auto")
VARIED = {"seed": SEED, "precision": PRECISION}

TINY = {
    "model.depth": 2,
    "model.width": 32,
    "model.heads": 2,
    "model.length": 32,
    "batch.size": 8,
}
STEP_TOKENS = 8 * 32
# For long runs that round differently and must agree: a higher rate amplifies rounding.
LOW_RATE = {"optim.lr": 0.004}

PAIRS = [
    ("red", "apple"),
    ("blue", "sky"),
    ("green", "grass"),
    ("black", "night"),
    ("white", "snow"),
    ("yellow", "sun"),
    ("grey", "stone"),
    ("brown", "bread"),
]


def write_text_files(folder, documents=60, seed=0):
    folder.mkdir(parents=True)
    dice = random.Random(seed)
    for number in range(documents):
        sentences = (
            "The {} {} is near the {} {}.".format(*dice.choice(PAIRS), *dice.choice(PAIRS))
            for _ in range(60)
        )
        (folder / f"{number}.txt").write_text(" ".join(sentences), encoding="utf-8")
    return folder


def set_flags(overrides):
    return [part for key, value in overrides.items() for part in ("--set", f"{key}={value}")]


class FakeTime:
    """Each reading moves it on by `tick` seconds."""

    def __init__(self, tick=0.0):
        self.value, self.tick = 0.0, tick

    def __call__(self):
        self.value += self.tick
        return self.value
