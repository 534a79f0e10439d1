support = declare_dependency(
  link_with: static_library('support', 'support/daemon.c', dependencies: common),
  include_directories: include_directories('.'),
  dependencies: common)
subdir('psctl')
subdir('psbench')
