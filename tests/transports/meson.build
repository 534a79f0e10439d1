adder = executable('adder', 'adder.c', dependencies: psclient)
executable('busy_clients', 'busy_clients.c', dependencies: psclient)

test('buffers', executable('test_buffers', 'test_buffers.c', link_with: fault_support, dependencies: through_library),
     kwargs: test_setup)
test('contract', executable('test_contract', 'test_contract.c', 'rig.c', dependencies: [harness, client_inside]),
     kwargs: test_setup)
training = executable('test_training', 'test_training.c', dependencies: through_library)
test('training', training, kwargs: test_setup + {'depends': test_setup['depends'] + [adder]})
repeating += {'training': training}
