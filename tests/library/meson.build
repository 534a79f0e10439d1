team = static_library('team', 'team.c', dependencies: through_library)

foreach name : ['bfloat16', 'callbacks', 'calls', 'connect', 'declare', 'errors', 'lanes', 'large', 'mixtures',
                'optimizers', 'refusals', 'runs', 'step_bits', 'steps', 'values']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), link_with: team, dependencies: through_library),
       suite: name == 'large' ? 'slow' : [], kwargs: test_setup)
endforeach
