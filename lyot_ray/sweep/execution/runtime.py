"""A sweep's connection to Ray, which is imported only when something is left to train."""

import io
import logging
import shlex
import sys
import tempfile
from collections.abc import Collection
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lyot_ray.config.run_config import RunConfig
from lyot_ray.sweep.execution.cluster.connection import cluster_capacity, join_cluster
from lyot_ray.sweep.execution.environment import worker_variables
from lyot_ray.sweep.execution.local import watchdog
from lyot_ray.sweep.execution.local.private_ray import (
    fork_server,
    short_temporary_folder,
    start_local_ray,
    stop_local_ray,
)
from lyot_ray.sweep.execution.shipping import Classes, shipped_name, snapshot
from lyot_ray.sweep.execution.wandb_settings import wandb_variables
from lyot_ray.sweep.planning.capacity import Capacity, Node


@dataclass
class Runtime:
    """A Ray that is started only if it is needed. With no `address`, it is a private one."""

    address: str | None = None
    wait_seconds: float = 0.0
    verbose: bool = False
    classes: Classes = field(default_factory=Classes, init=False)
    shipped: dict[str, str] = field(default_factory=dict, init=False)
    _wandb: dict[str, str] = field(default_factory=dict, init=False)
    _python: str | None = field(default=None, init=False)
    _stack: ExitStack = field(default_factory=ExitStack, init=False)

    def capacity(self) -> Capacity:
        if self.address is None:
            return Capacity.of_this_machine()
        self.connect()
        return cluster_capacity()

    def prepare(self, classes: Classes, configs: Collection[RunConfig], *, forks: bool) -> None:
        """Note what the runs need, and start what can load while the driver does."""
        self.classes = classes
        if self.address is not None:
            self.close()  # a driver ships its files and variables as it connects
            files = {file for config in configs for file in config.files()}
            self.shipped = {path: shipped_name(path) for path in files}
        snapshot(code := self._scratch / "code", classes, self.shipped)
        if forks:
            server = fork_server(self._scratch, code, self._variables)
            self._python = self._stack.enter_context(server)
        self._wandb = wandb_variables({config.logging.wandb for config in configs})

    def connect(self, size: Node | None = None) -> Path:
        """Become a Ray driver, and return a scratch folder. `size` is a private Ray's."""
        import ray

        if ray.is_initialized():
            return self._scratch
        if not self.verbose:
            _silence_ray()
        if not (code := self._scratch / "code").exists():  # a cluster is asked before the plan
            snapshot(code, Classes(), ())
        environment = {"working_dir": str(code), "env_vars": self._variables | self._wandb}
        # Ray hands its Python's path to a shell unquoted, so one with a space would split.
        if (python := self._python or shlex.quote(sys.executable)) != sys.executable:
            environment["py_executable"] = python
        options: dict[str, Any] = {
            "runtime_env": environment,
            "log_to_driver": self.verbose,
            "logging_level": logging.INFO if self.verbose else logging.CRITICAL,
        }
        # Ray and Tune print notices, and standard output is for results.
        self._stack.enter_context(redirect_stdout(sys.stderr if self.verbose else io.StringIO()))
        if self.address is not None:
            self._stack.callback(ray.shutdown)
            join_cluster(self.address, options)
        else:
            assert size is not None
            self._stack.enter_context(watchdog.watching(self._scratch))
            self._stack.callback(stop_local_ray)
            start_local_ray(size, self._scratch, options)
        return self._scratch

    def close(self) -> None:
        self._stack.close()
        vars(self).pop("_scratch", None)

    @cached_property
    def _scratch(self) -> Path:
        parent = short_temporary_folder() if self.address is None else None
        folder = tempfile.TemporaryDirectory(prefix="lyot-", dir=parent, ignore_cleanup_errors=True)
        return Path(self._stack.enter_context(folder))

    @cached_property
    def _variables(self) -> dict[str, str]:
        return worker_variables(self.wait_seconds, is_local=self.address is None)


def _silence_ray() -> None:
    import warnings

    import ray.tune  # noqa: F401  (it sets up its loggers on import)

    warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    for name in ("ray", "ray.tune", "ray.train", "ray.air"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
