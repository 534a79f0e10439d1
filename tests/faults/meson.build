fault_support = static_library('fault_support', 'outage.c', 'pair.c', 'relay.c', 'trainer.c', dependencies: through_library)
executable('cutter', 'cutter.c', link_with: fault_support, dependencies: support,
  include_directories: include_directories('..'))
peer = executable('peer', 'peer.c', dependencies: psclient)
executable('puppet', 'puppet.c', dependencies: psclient)

foreach name : ['injection', 'membership', 'modes', 'partition', 'peer_faults', 'peer_processes', 'resends',
                'restarts', 'round_trips', 'statistics', 'stopped_server']
  program = executable('test_' + name, 'test_@0@.c'.format(name), link_with: fault_support, dependencies: through_library)
  test(name, program, kwargs: test_setup + {'depends': test_setup['depends'] + peer})
  repeating += name == 'resends' ? {name: program} : {}
endforeach
