psbench_sources = files(
  'bench.c', 'checkpoints.c', 'floor.c', 'idle.c', 'kernels.c', 'load.c', 'main.c', 'peers.c', 'recommender.c',
  'report.c', 'scaling.c', 'stragglers.c', 'tables.c', 'team.c', 'workloads.c',
)
