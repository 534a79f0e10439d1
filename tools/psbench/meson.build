psbench_sources = files(
  'bench.c', 'checkpoints.c', 'floor.c', 'main.c', 'stragglers.c', 'workloads.c',
)
