"""Enters a worker's runtime environment, in place of Ray's script of the same name.

Ray's imports all of Ray first, for each of a trial's processes, which costs more than their forks.
This file runs as a script, on the standard library alone.
"""

import argparse
import json
import os
import shlex
import sys


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", default="{}")
    parser.add_argument("--language")
    ours, workers = parser.parse_known_args()
    context = json.loads(ours.serialized_runtime_env_context or "{}")
    os.environ.update(context.get("env_vars", {}))
    python = context.get("py_executable") or shlex.quote(sys.executable)
    command = [*context.get("command_prefix", []), "exec", python, shlex.join(workers)]
    os.execvp("bash", ["bash", "-c", " ".join(command)])


if __name__ == "__main__":
    main()
