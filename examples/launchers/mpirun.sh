#!/bin/bash
# usage: [SHARDS=2] [TRAINERS=2] [DATA=psd-data] mpirun.sh PROGRAM [ARGUMENT...]
# Shards and trainers as one Open MPI job, which talk over MPI and so need no addresses. The shards stop after the
# last trainer. The model stays in $DATA, and the next run goes on from there.
exec mpirun --bind-to none \
    -x PS_TRANSPORTS=mpi -n "${SHARDS:-2}" psd --data-dir "${DATA:-psd-data}" : \
    -x PS_TRANSPORTS=mpi -n "${TRAINERS:-2}" "$@"
