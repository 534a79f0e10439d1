python_headers = dependency('python3', version: '>= 3.11', include_type: 'system', required: get_option('python'))
if not python_headers.found()
  subdir_done()
endif

native = shared_module(
  '_native', 'native/buffer.c', 'native/calls.c', 'native/client.c', 'native/connection.c', 'native/future.c',
  'native/module.c', 'native/structs.c',
  name_prefix: '', name_suffix: 'abi3.so', gnu_symbol_visibility: 'hidden',
  dependencies: [psclient, libm, python_headers], build_rpath: '$ORIGIN/../../src/client')

# The package as links in the build directory, so that PYTHONPATH=build/python imports it.
custom_target('python-package', output: 'psclient', build_by_default: true, build_always_stale: true,
              command: [find_program('assemble'), meson.current_source_dir() / 'psclient', '@OUTPUT@', native, psd, psctl])
