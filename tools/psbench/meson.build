psbench_sources = files(
  'bench.c', 'floor.c', 'main.c', 'stragglers.c', 'workloads.c',
)
