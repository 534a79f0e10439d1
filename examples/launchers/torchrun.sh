#!/bin/bash
# usage: [SHARDS=2] [TRAINERS=2] [DATA=psd-data] torchrun.sh SCRIPT [ARGUMENT...]
# Shards and trainers on this host. The model stays in $DATA, and the next run goes on from there.
set -euo pipefail
shards=${SHARDS:-2} sockets=$(mktemp -d) servers=() pids=()
trap 'kill "${pids[@]}"; wait; rm -r "$sockets"' EXIT # at SIGTERM a shard saves

for ((shard = 0; shard < shards; shard++)); do
    servers+=("unix:$sockets/$shard")
    psd --shard "$shard/$shards" --listen "${servers[shard]}" --data-dir "${DATA:-psd-data}" &
    pids+=($!)
done
PS_SERVERS=$(IFS=, && echo "${servers[*]}") torchrun --standalone --nproc-per-node "${TRAINERS:-2}" "$@"
