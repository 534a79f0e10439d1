#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
# usage: [DATA=psd-data] [LISTEN=0.0.0.0] [PORT=7164] sbatch slurm.sbatch PROGRAM [ARGUMENT...]
# A shard on each node, and a trainer for each task. The model stays in $DATA, which all nodes must see.
# With --insecure, whoever reaches the port can read and change the model; psd also has TLS and tokens.
set -euo pipefail
port=${PORT:-7164}
PS_SERVERS=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed "s/$/:$port/" | paste -sd,)
export PS_SERVERS

# shellcheck disable=SC2016 # each task expands these
srun --overlap --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpu-bind=none \
    sh -c 'exec psd --shard "$SLURM_NODEID/$SLURM_JOB_NUM_NODES" "$@"' psd \
    --listen "${LISTEN:-0.0.0.0}:$port" --insecure --data-dir "${DATA:-psd-data}" &
trap 'psctl shutdown && wait' EXIT
srun --overlap --kill-on-bad-exit "$@"
