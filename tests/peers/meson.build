crew = static_library('crew', 'crew.c', dependencies: through_library)

foreach name : ['names', 'rendezvous', 'messages', 'requests', 'collectives', 'join', 'leaving']
  test(name, executable('test_' + name, 'test_@0@.c'.format(name), link_with: [crew, team], dependencies: through_library),
       kwargs: test_setup)
endforeach
