if get_option('wheel')
  python = import('python').find_installation(pure: false)
  python_headers = python.dependency().as_system()
else
  python_headers = dependency('python3', version: '>= 3.11', include_type: 'system', required: get_option('python'))
endif
if not python_headers.found()
  subdir_done()
endif

native = shared_module(
  '_native', 'native/buffer.c', 'native/calls.c', 'native/client.c', 'native/connection.c', 'native/features.c',
  'native/future.c', 'native/handlers.c', 'native/module.c', 'native/parcel.c', 'native/peers.c',
  'native/manage.c', 'native/memory.c', 'native/serving.c', 'native/structs.c',
  name_prefix: '', name_suffix: 'abi3.so', gnu_symbol_visibility: 'hidden',
  dependencies: [psclient, libm, python_headers], build_rpath: '$ORIGIN')

# What the package holds beside its Python files, by its path there.
binaries = {'_native.abi3.so': native, 'libpsclient.so.0': libpsclient, 'bin/psd': psd, 'bin/psctl': psctl}

if not get_option('wheel')
  # The package as links in the build directory, so that PYTHONPATH=build/python imports it.
  assemble = [find_program('assemble'), meson.current_source_dir() / 'psclient', '@OUTPUT@']
  foreach path, binary : binaries
    assemble += [binary, path]
  endforeach
  custom_target('python-package', output: 'psclient', command: assemble, build_by_default: true,
                build_always_stale: true)
  subdir_done()
endif

subdir('wheel')
