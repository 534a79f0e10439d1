# Health, reflection and etcd, which only psd needs, and the descriptors that reflection hands out.
standard_code = custom_target(
  input: ['health.proto', 'reflection.proto', 'outline.proto', 'etcd.proto'],
  output: ['health.pb-c.c', 'reflection.pb-c.c', 'outline.pb-c.c',
           'health.pb-c.h', 'reflection.pb-c.h', 'outline.pb-c.h', 'etcd.pb-c.c', 'etcd.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])

descriptor_set = custom_target(
  input: [proto_files, 'health.proto', 'reflection.proto', 'reflection_v1alpha.proto'],
  output: 'descriptors.pb',
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--proto_path=@SOURCE_ROOT@/protos',
            '--include_imports', '--include_source_info', '--descriptor_set_out=@OUTPUT@', '@INPUT@'])
descriptor_code = custom_target(
  input: ['embed.py', descriptor_set], output: 'descriptors.c',
  command: [find_program('python3'), '@INPUT@', '@OUTPUT@'])

standard_protos = declare_dependency(
  link_with: static_library('standard_protos', standard_code, descriptor_code, dependencies: basics),
  sources: [standard_code[3], standard_code[4], standard_code[5], standard_code[7]])
