"""The environment variables that set up Ray, for the driver and for the workers."""

import secrets
import sys

DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` too, workers use the Python that runs us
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
}
WORKER_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # a report waits for this poll
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a worker that asked for no GPU sees none
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
LOCAL_WORKER_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_ENABLE_CONTROLLER_STRUCTURED_LOGGING": "0",
}


def driver_variables(*, is_local: bool) -> dict[str, str]:
    """The driver's variables. Set them before anything imports Ray, as a search-space file may."""
    local = LOCAL_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return DRIVER_ENVIRONMENT | (local if is_local else {})


def worker_variables(wait_seconds: float, *, is_local: bool) -> dict[str, str]:
    wait = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(wait_seconds)}
    return WORKER_ENVIRONMENT | wait | (LOCAL_WORKER_ENVIRONMENT if is_local else {})
