# The pages take their lists from the programs' --help.
if meson.can_run_host_binaries()
  foreach page : ['psd.8', 'psd.conf.5', 'psctl.1', 'psbench.1']
    custom_target(input: page + '.in', output: page, capture: true,
                  command: [find_program('fill.py'), '@INPUT@', meson.project_version(), psd, psctl, psbench],
                  install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
  endforeach
endif
