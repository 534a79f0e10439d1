foreach name : ['steps']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), dependencies: through_library), kwargs: test_setup)
endforeach
