"""Ways in which a loss may come by a value. Each is (the code before it, what it returns, ...)."""

import os
import sys
from importlib import invalidate_caches
from pathlib import Path

from lyot_ray.config.resolve import resolve
from lyot_ray.sweep.planning.space import load_space

HEADER = """
import json, math, os, sys, threading
from functools import cache, partial
from pathlib import Path
from typing import ClassVar
import numpy as np
import torch
from lyot_ray import *
"""
READ = 'float(os.environ["WEIGHT"])'
TABLE = "def table(): return [1.0, 2.0]\n"
BESIDE = f"import os\nW = {READ}\n{TABLE}MADE = table()\n"

FROM_OUTSIDE = [
    (f"W = {READ}", "W"),
    ("", READ),
    (f"BASE = {READ}\nW = 2 * BASE", "W"),
    (f"def read(): return {READ}\nW = read()", "W"),
    (f"W = {READ}\ndef helper(): return W", "helper()"),
    (f"def helper(w={READ}): return w", "helper()"),
    ('W = json.loads(Path("weight.json").read_text())', "W"),
    (f'TABLE = {{"w": 1.0}}\nTABLE["w"] = {READ}', 'TABLE["w"]'),
    (f"W = 1.0\nif {READ} > 1:\n    W = 2.0", "W"),
    (f"helper = partial(max, {READ})", "helper(0)"),
    (f"class Settings: w = {READ}", "Settings.w"),
    (f"class Box: pass\nBOX = Box()\nBOX.w = {READ}", "BOX.w"),
    ("", "self.w", f"w: ClassVar = {READ}"),
    ("", "self._w", f"_w: float = {READ}"),
    ("from beside import W", "W"),
    ("import beside", "beside.W"),
    ("def helper():\n    from beside import W\n    return W", "helper()"),
    (f"{TABLE}W = table()\nW[0] = {READ}", "W[0]"),
    (f"{TABLE}W = table()\nif {READ} > 1:\n    W = table() * 2", "len(W)"),
    (f"{TABLE}W = table()\ndef fill(values): values[0] = {READ}\nfill(W)", "W[0]"),
    (f"{TABLE}W = table()\ndef setup(): W[0] = {READ}\nsetup()", "W[0]"),
    (f"{TABLE}W = [table()]\nfor row in W: row[0] = {READ}", "W[0][0]"),
    (f"import beside\nbeside.MADE = [{READ}]", "beside.MADE[0]"),
    (f"from beside import MADE\nMADE[0] = {READ}", "MADE[0]"),
    (f"np.random.seed(int({READ}))\ndef draw(): return np.random.rand()\nW = draw()", "W"),
]
FROM_THE_SOURCE = [
    (f"{TABLE}W = table()", "W[0]"),
    (f"{TABLE}W = sum(table())\nprint(W)", "W"),
    (f"{TABLE}W = torch.tensor(table())\nV = 2 * W", "V[0]"),
    (f"{TABLE}def helper(w=table()): return w[0]", "helper()"),
    (TABLE, "self.w[0]", "w: ClassVar = table()"),
    ("from beside import MADE", "MADE[0]"),
    ("@cache\ndef ramp(n): return n and ramp(n - 1) + 1\nW = ramp(3)", "W + ramp(2)"),
    ("def draw(): return np.random.default_rng(0).random()\nW = draw()", "W"),
    ("class Box:\n    def __init__(self, w): self.w = w\nw = 2.0\nBOX = Box(w)", "BOX.w"),
    ("LOCK, SEEN = threading.Lock(), {}", "SEEN.setdefault(LOCK.locked(), 2)"),
    ("W = 1.0\nW = math.sqrt(2)", "W"),
]


def loss_code(before, result, within=""):
    return f"""{before}
class Mine(Loss):
    name = "mine"
    {within}
    def __call__(self, log_probs, label, valid):
        return {result}
"""


def write_case(case, weight="2"):
    """Its space and what that reads, in the current folder."""
    os.environ["WEIGHT"] = weight
    Path("weight.json").write_text(weight)
    Path("beside.py").write_text(BESIDE)
    ending = "space = SearchSpace(arms=dict(a=dict(loss=Mine())))"
    Path("space.py").write_text(f"{HEADER}{loss_code(*case)}\n{ending}")
    sys.modules.pop("beside", None)
    invalidate_caches()
    return Path("space.py").absolute()


def config_of(case, weight="2"):
    return resolve("laptop", load_space(write_case(case, weight)).arms["a"])


def name_of(case):
    return " / ".join(case).replace(READ, "READ")
