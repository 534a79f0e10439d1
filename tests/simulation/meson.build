simulated = declare_dependency(
  link_whole: static_library('simulated', 'disks.c', 'host.c', 'network.c', 'plan.c', 'process.c', 'seeds.c',
                             'threads.c', 'wire.c', 'world.c', dependencies: from_inside),
  link_args: '-Wl,--wrap=getrandom', dependencies: from_inside)
training = executable('test_simulation', 'audit.c', 'cells.c', 'ledger.c', 'simulation.c', 'test_simulation.c',
  'trainer.c', dependencies: simulated)
mailing = executable('test_mail_simulation', 'mail/correspondent.c', 'mail/script.c', 'mail/test_mail_simulation.c',
  link_args: '-Wl,--wrap=mailbox_post,--wrap=mailbox_free', dependencies: simulated)
with_disks = declare_dependency(sources: files('no_sync.c'), link_args: '-Wl,--wrap=fsync,--wrap=sync_file_range',
  dependencies: simulated)
recovering = executable('test_recovery_simulation', 'recovery/actors.c', 'recovery/episode.c',
  'recovery/test_recovery_simulation.c', dependencies: with_disks)
serving = executable('test_serving_simulation', 'serving/cast.c', 'serving/test_serving_simulation.c',
  dependencies: with_disks)
stage = files('cluster/counters.c', 'cluster/etcd.c', 'cluster/psds.c', 'cluster/stage.c')
pairing = executable('test_pair_simulation', stage, 'cluster/test_pair_simulation.c', dependencies: with_disks)
moving = executable('test_move_simulation', stage, 'cluster/operator.c', 'cluster/test_move_simulation.c',
  '../../tools/psctl/move_plan.c', include_directories: '../../tools', link_with: manage_code,
  dependencies: with_disks)
crowding = executable('test_crowd_simulation', 'test_crowd.c', link_args: '-Wl,--wrap=operation_run',
  dependencies: simulated)

# Their files are in memory, since they make so many.
simulating = test_setup + {'env': test_setup['env'] + {'TMPDIR': '/dev/shm'}}
foreach name, program : {'recovery_simulation': recovering, 'simulation': training, 'pair_simulation': pairing,
                         'serving_simulation': serving, 'move_simulation': moving, 'mail_simulation': mailing,
                         'crowd_simulation': crowding}
  # The two longest begin first, and keep the cores busy while other tests wait.
  test(name, program, priority: name in ['recovery_simulation', 'simulation'] ? 1 : 0, kwargs: simulating)
endforeach
repeating += {'simulation': training}
