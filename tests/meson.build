cunit = dependency('cunit')
harness = declare_dependency(
  link_with: static_library('harness', 'support/harness.c', 'support/cluster.c', 'support/vectors.c',
                            dependencies: [support, cunit]),
  include_directories: include_directories('.'),
  dependencies: [support, cunit])

# For tests of the public API, and for tests of the code inside.
through_library = [harness, psclient]
from_inside = [harness, client_inside, server_inside]
test_setup = {
  'env': {'PSD': psd.full_path(), 'PSCTL': psctl.full_path(), 'TESTS': meson.current_source_dir()},
  'depends': [psd, psctl],
  'timeout': 600,
}

# The programs that use REPEATS add themselves, and run again in the slow suite.
repeating = {}

subdir('unit')
subdir('library')
subdir('faults')
subdir('checkpoints')
subdir('storage')
subdir('tables')
subdir('spilling')
subdir('serving')
executable('counter', 'support/counter.c', dependencies: psclient)
subdir('moves')
subdir('peers')
subdir('service')
subdir('simulation')
subdir('mpi')
subdir('monitoring')
subdir('transports')
subdir('soak')
subdir('fuzz')
subdir('packaging')

foreach name, program : repeating
  test(name + '_in_full', program, suite: 'slow',
       kwargs: test_setup + {'env': test_setup['env'] + {'ALL_REPEATS': '1'},
                             'depends': test_setup['depends'] + [peer, adder]})
endforeach
