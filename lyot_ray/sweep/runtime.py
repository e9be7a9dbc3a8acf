"""Starting a private Ray on this machine, or joining a cluster's. Ray is imported only to do so."""

import io
import logging
import os
import secrets
import shlex
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from lyot_ray.records import InputError
from lyot_ray.sweep import forkserver, janitor
from lyot_ray.sweep.capacity import Capacity, Node
from lyot_ray.sweep.mirror import worker_environment
from lyot_ray.sweep.shipping import shipped_name, snapshot

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"

DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # in a Ray job, workers still get our snapshot
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}
LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Ray on loopback
    "RAY_AUTH_MODE": "token",
    # Workers with a runtime env can't use prestarted ones.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Nothing reads these without a dashboard, and each of a trial's processes pays for them.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "3",
}
WORKER_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # a report waits for this poll
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
LOCAL_WORKER_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


def cluster_file() -> dict[str, Any]:
    """The cluster's config, which `ray up` leaves on the head. Elsewhere it is empty."""
    file = Path.home() / BOOTSTRAP_FILE
    config = yaml.safe_load(file.read_text()) if file.is_file() else None
    return config if isinstance(config, dict) and "provider" in config else {}


def choose_address(given: str | None) -> str | None:
    """The cluster to join, or None for a private Ray. Call this before anything imports Ray."""
    address = given or os.getenv("RAY_ADDRESS") or ("auto" if cluster_file() else "local")
    if "://" in address:
        raise InputError(
            f"{address}: the driver must run on a node of the cluster; "
            "use `ray job submit` or `ray exec`, or give the head's HOST:PORT from a node"
        )
    os.environ.update(DRIVER_ENVIRONMENT)
    if address == "local":
        os.environ.update(LOCAL_ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
        return None
    return address


@dataclass
class Runtime:
    """A Ray that is started only if it is needed. With no `address`, it is a private one."""

    space_file: Path
    address: str | None = None
    wait_seconds: float = 900.0
    verbose: bool = False
    shipped: dict[str, str] = field(default_factory=dict, init=False)
    _python: str | None = field(default=None, init=False)
    _stack: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def capacity(self) -> Capacity:
        if self.address is None:
            return Capacity.of_this_machine()
        import ray

        self.connect()
        live = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
        return capacity_with_autoscaler(live, cluster_file())

    def prepare(self, files: Collection[str], *, on_gpu: bool) -> None:
        """Note the files that the runs read, and start what can load while the driver does."""
        if self.address is not None and files:
            self.close()  # a driver ships its files as it connects
            self.shipped = {path: shipped_name(path) for path in files}
        # CUDA doesn't survive a fork, and a GPU run is long enough not to care.
        if self.address is None and not on_gpu and sys.platform == "linux":
            self._python = self._stack.enter_context(_fork_server(self._scratch, self._variables))

    def connect(self, size: Node | None = None) -> Path:
        """Become a Ray driver, and return a scratch folder. `size` is a private Ray's."""
        import ray

        if ray.is_initialized():
            return self._scratch
        if not self.verbose:
            _silence_ray()
        snapshot(code := self._scratch / "code", self.space_file, self.shipped)
        environment = {"working_dir": str(code), "env_vars": self._variables}
        options: dict[str, Any] = {
            "runtime_env": environment | ({"py_executable": self._python} if self._python else {}),
            "log_to_driver": self.verbose,
            "logging_level": logging.INFO if self.verbose else logging.CRITICAL,
        }
        # Ray and Tune print notices, and standard output is for results.
        self._stack.enter_context(redirect_stdout(sys.stderr if self.verbose else io.StringIO()))
        if self.address is None:
            self._stack.enter_context(janitor.watching(self._scratch))
        self._stack.callback(ray.shutdown)
        if self.address is not None:
            _join(self.address, options)
        else:
            assert size is not None
            _start_private(size, self._scratch, options)
        return self._scratch

    def close(self) -> None:
        self._stack.close()
        vars(self).pop("_scratch", None)

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="lyot-", ignore_cleanup_errors=True)
        return Path(self._stack.enter_context(folder))

    @cached_property
    def _variables(self) -> dict[str, str]:
        """The environment of Ray's workers."""
        variables = {**WORKER_ENVIRONMENT, **worker_environment()}
        variables["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(self.wait_seconds)
        if self.address is None:
            variables |= {**LOCAL_WORKER_ENVIRONMENT, "HOME": str(Path.home())}
        return variables


@contextmanager
def _fork_server(scratch: Path, variables: dict[str, str]) -> Iterator[str | None]:
    """Yields the command that Ray should use as Python, or None if there can't be a server."""
    script, address = scratch / "forkserver.py", str(scratch / "forks")
    shutil.copyfile(forkserver.__file__, script)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:  # a socket's path can't be long
            yield None
            return
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, script, "--serve", str(listener.fileno())],
            env={"OMP_NUM_THREADS": "1", **os.environ, **variables},
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the driver alone
        )
    try:
        yield shlex.join([sys.executable, "-I", str(script), address])
    finally:
        server.kill()
        server.wait()


def _start_private(size: Node, home: Path, options: dict[str, Any]) -> None:
    import ray

    # Unless it finds this file, Ray asks the clouds' metadata addresses who hosts it.
    (home / BOOTSTRAP_FILE).write_text("cluster_name: lyot-local\n")
    with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            "local",
            num_cpus=int(size.cpus),
            num_gpus=int(size.gpus),
            object_store_memory=100 << 20,
            include_dashboard=False,
            **options,
        )


def _join(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        if address != "auto":  # Ray would retry a dead address for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, **options)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"can't join a Ray cluster at {address}: {error}") from None


def capacity_with_autoscaler(live: list[Node], config: Mapping[str, Any]) -> Capacity:
    """The live nodes, or all that the autoscaler may start, where its file gives their sizes."""
    possible: list[Node] = []
    workers_left = config.get("max_workers", 0)
    for name, kind in config.get("available_node_types", {}).items():
        count = 1
        if name != config.get("head_node_type"):
            count = min(kind.get("max_workers", workers_left), workers_left)
            workers_left -= count
        possible += [_node(kind.get("resources", {}))] * count

    def size(nodes: list[Node]) -> tuple[float, float]:
        return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)

    return Capacity(max(live, possible, key=size), "the cluster")


def _node(resources: Mapping[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0))


def _silence_ray() -> None:
    import warnings

    import ray.tune  # noqa: F401  (it sets up its loggers on import)

    warnings.filterwarnings("ignore", module=r"ray(\.|$)")
    for name in ("ray", "ray.tune", "ray.train", "ray.air"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
