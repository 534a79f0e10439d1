simulation_sources = files(
  'audit.c', 'cells.c', 'ledger.c', 'network.c', 'plan.c', 'process.c', 'simulation.c',
  'test_simulation.c', 'trainer.c', 'world.c',
)
test('simulation', executable('test_simulation', simulation_sources, dependencies: from_inside), kwargs: test_setup)
