executable('caller', 'caller.c', dependencies: psclient)

# They are loaded before a sanitizer's runtime, so they must not need one.
foreach name : ['many_cores', 'slow_disk', 'stuck_thread']
  shared_module(name, name + '.c', name_prefix: '',
    c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all',
    dependencies: meson.get_compiler('c').find_library('dl', required: false))
endforeach
