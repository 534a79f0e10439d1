psbench_sources = files(
  'altering.c', 'arithmetic.c', 'bench.c', 'checkpoints.c', 'crowd.c', 'floor.c', 'full.c', 'idle.c', 'kernels.c', 'links.c',
  'load.c', 'main.c', 'memory.c', 'peers.c', 'recommender.c', 'report.c', 'scaling.c', 'skewed.c', 'stragglers.c', 'tables.c', 'team.c',
  'workers.c', 'workloads.c',
)
