includes = include_directories('.', 'client')
vectorise = ['-O3']
subdir('common')
subdir('server')
subdir('manage')
subdir('client')
subdir('mpi')

# It comes after the client, since a follower is its training shards' client.
server_needs = [client_inside, standard_protos, json_glib, dependency('libmicrohttpd'), dependency('libsystemd')]
server_inside = declare_dependency(
  link_with: static_library('server', server_sources, dependencies: [checkpoint_files, server_needs],
                            c_args: vectorise + link_time['compile'] + ['-DG_LOG_USE_STRUCTURED']),
  dependencies: [checkpoint_files, server_needs, grpc])
