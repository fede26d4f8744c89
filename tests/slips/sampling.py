"""A seeded share of a long list of cases. With TEST_EVERY_CASE=1, all of them."""

import os
import random

from tiny import SEED


def some(cases, count):
    cases = list(cases)
    if os.environ.get("TEST_EVERY_CASE"):
        return cases
    return random.Random(SEED).sample(cases, min(count, len(cases)))
