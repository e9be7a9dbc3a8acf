#!/bin/bash
# A sweep on several nodes. From a folder that they all mount, with the environment active:
#   sbatch docs/slurm-nodes.sbatch star2x5 --seeds 10
# It has run with real Ray and stand-ins for Slurm's commands, and not under Slurm itself.

# ---- Set these, and your partition and account. For CPUs alone, delete the GPU line. ----
#SBATCH --nodes=2 --time=04:00:00
#SBATCH --gpus-per-node=4
# ----

# Keep --exclusive: `ray symmetric-run` ends by killing every Ray process of yours on its nodes.
#SBATCH --job-name=lyot --exclusive --mem=0 --ntasks-per-node=1
#SBATCH --requeue --open-mode=append --signal=B:USR1@120
set -u

# Slurm requeues a job that it preempts. Near the time limit, we ask for the same.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

# The head is this node, at the address by which the others know it. It may know itself as 127.0.1.1.
name=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
head=$({ srun getent ahostsv4 "$name"; hostname -I; } | awk '!/^127\./ { print $1; exit }'):6379

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_UV_RUN_RUNTIME_ENV=0
export RAY_TMPDIR=/tmp/lyot-$SLURM_JOB_ID # Slurm's TMPDIR may be too long for a socket
# Python starts slowly from a shared disk, and a worker would give up on the head too soon.
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300 RAY_NUM_REDIS_GET_RETRIES=300

# `ray symmetric-run` exits with 0 if Ray fails to start, so the head notes that it did start.
started=$PWD/.lyot-started-$SLURM_JOB_ID
rm -f "$started"
# Nodes may differ in size, so each reads its own count of cores.
srun --whole --cpu-bind=none sh -c 'exec ray symmetric-run --num-cpus "$SLURM_CPUS_ON_NODE" "$@"' sh \
  --address "$head" --min-nodes "$SLURM_JOB_NUM_NODES" -- \
  sh -c 'touch "$0" && exec "$@"' "$started" lyot tune "$@" --address auto &
sweep=$!
until wait $sweep; code=$?; ! kill -0 $sweep 2>/dev/null; do :; done # a signal ends a wait early
rm "$started" 2>/dev/null || { echo "Ray didn't start, so nothing trained." >&2; exit 1; }
exit $code
