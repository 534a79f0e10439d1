# pyproject.toml builds only the target `wheel`, and installs only what has that tag.
fs = import('fs')
package = python.get_install_dir() / 'psclient'
stripped = []
foreach path, binary : binaries
  stripped += custom_target(
    input: binary, output: fs.name(path), command: [find_program('strip'), '-o', '@OUTPUT@', '@INPUT@'],
    install: true, install_dir: package / fs.parent(path), install_tag: 'wheel')
endforeach
alias_target('wheel', stripped)
install_subdir('../psclient', strip_directory: true, install_dir: package, install_tag: 'wheel',
               exclude_directories: ['__pycache__', 'torch/__pycache__'])
