foreach name : ['cache', 'config', 'cuts', 'frame_budget', 'frames', 'functions', 'id_uploads', 'kernels', 'last_save',
                'mirror', 'pair', 'rows', 'table_growth', 'tcp']
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: from_inside)
  test(name, program, kwargs: test_setup)
  repeating += name == 'mirror' ? {name: program} : {}
endforeach
