rows = static_library('rows', 'rows.c', dependencies: through_library)

foreach name : ['alter', 'bags', 'lookups', 'narrow_rows', 'policies']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), link_with: [rows, team], dependencies: through_library),
       kwargs: test_setup)
endforeach
