foreach name : ['config', 'frames', 'functions', 'kernels', 'last_save', 'rows', 'send_budget', 'table_growth']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), '../support/vectors.c', dependencies: from_inside),
       kwargs: test_setup)
endforeach
