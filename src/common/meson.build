common_sources = files(
  'base/copy.c',
  'base/descriptors.c',
  'base/error.c',
  'base/host.c',
  'base/id_map.c',
  'base/pages.c',
  'base/pem.c',
  'base/spinner.c',
  'base/text.c',
  'base/textfile.c',
  'base/vector.c',
  'wire/batch.c',
  'wire/buffer.c',
  'wire/definition.c',
  'wire/dtype.c',
  'wire/frame.c',
  'wire/grpc_glue.c',
  'wire/mail.c',
  'wire/message.c',
  'wire/mpi_module.c',
  'wire/placement.c',
  'wire/ring.c',
  'wire/row_plan.c',
  'wire/rules.c',
  'wire/transports.c',
)

openssl = dependency('openssl')
common = declare_dependency(
  link_with: static_library('common', common_sources, include_directories: includes, c_args: vectorise,
                            dependencies: [basics, protos, grpc_headers, openssl], gnu_symbol_visibility: 'hidden'),
  include_directories: includes,
  dependencies: [basics, protos, grpc_headers, openssl])
