foreach name : ['cache', 'config', 'cuts', 'frame_budget', 'frames', 'functions', 'id_uploads', 'kernels', 'last_save',
                'mirror', 'pair', 'rows', 'table_growth', 'tcp']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), '../support/vectors.c', dependencies: from_inside),
       kwargs: test_setup)
endforeach
