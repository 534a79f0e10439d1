psctl_sources = files(
  'declare.c', 'ls.c', 'main.c', 'numbers.c', 'output.c', 'run.c', 'status.c', 'values.c',
)
