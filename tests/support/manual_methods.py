"""The methods of "Write a method", as a user's file would define them."""

import re
from pathlib import Path

from helpers import code_blocks

from lyot_ray.sweep.planning.space import load_space

*SPACES, _ = code_blocks("docs/write-a-method.md", "python")
SOURCES = {re.search(r'name = "(.+)"', code)[1]: code for code in SPACES}


def manuals_method(name, **options):
    (file := Path(f"{name}_method.py").absolute()).write_text(SOURCES[name])
    return type(load_space(file).arms[name]["curriculum"])(**options)
