#!/bin/bash
# A sweep on one node. With the environment active: sbatch docs/slurm-node.sbatch star2x5 --seeds 3
# It has run with real Ray and stand-ins for Slurm's commands, and not under Slurm itself.

# ---- Set these, and your partition and account. For CPUs alone, delete the GPU line. ----
#SBATCH --cpus-per-task=8 --mem=32G --time=04:00:00
#SBATCH --gpus-per-node=1
# ----

#SBATCH --job-name=lyot --nodes=1 --ntasks=1
#SBATCH --requeue --open-mode=append --signal=B:USR1@120
set -u

# Slurm requeues a job that it preempts. Near the time limit, we ask for the same.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

# A private Ray, which leaves your other jobs on this node alone.
lyot tune "$@" --address local &
sweep=$!
until wait $sweep; code=$?; ! kill -0 $sweep 2>/dev/null; do :; done # a signal ends a wait early
exit $code
