# psd and libpsclient load it with dlopen(), through their run paths, and do not link MPI themselves.
mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
if mpi.found()
  shared_module('psd-mpi-' + meson.project_version(), 'bridge.c', 'channel.c', 'headers.c', 'module.c',
                dependencies: [common, mpi], gnu_symbol_visibility: 'hidden',
                link_args: ['-Wl,--exclude-libs,ALL', '-Wl,-z,nodelete'], install: true,
                install_dir: get_option('libdir') / 'psd')
endif
