#!/usr/bin/env bash
# Runs a fleet script on 2 servers and 4 trainers: sbatch deploy/slurm.sbatch SCRIPT [ARGS]
#SBATCH --job-name=oarlock
#SBATCH --ntasks=6
#SBATCH --cpus-per-task=4
# Two minutes before the time limit the tasks get SIGTERM, on which a script with a CheckpointManager saves.
#SBATCH --signal=TERM@120
set -euo pipefail

# The first ranks are the servers. Server I listens on PADDLE_PORT + I.
export OARLOCK_SERVER_COUNT=2
export PADDLE_PORT=$((20000 + SLURM_JOB_ID % 600 * 16))
OARLOCK_JOB_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export OARLOCK_JOB_TOKEN

srun --distribution=block --kill-on-bad-exit --label --cpus-per-task="$SLURM_CPUS_PER_TASK" oarlock run "$@"
