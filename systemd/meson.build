confdir = get_option('prefix') / get_option('sysconfdir') / 'psd'
in_every_unit = {
  'bindir': get_option('prefix') / get_option('bindir'),
  'confdir': confdir,
  'sandbox': import('fs').read('sandbox.ini').strip(),
}
units = {
  'psd.service': ['psd.service.in', {'description': 'Parameter server', 'name': 'psd', 'directory': 'psd'}],
  'psd@.service': ['psd.service.in', {'description': 'Parameter server (%i)', 'name': '%i', 'directory': 'psd-%i'}],
  'psd-follower.service': ['psd.service.in',
    {'description': 'Parameter server\'s follower', 'name': 'follower', 'directory': 'psd-follower'}],
}
checkpoints = {
  'psd-checkpoint': {'job': 'the parameter server\'s job', 'arguments': 'checkpoint'},
  'psd-checkpoint@': {'job': 'the parameter server\'s job %i', 'arguments': '--job=%i checkpoint'},
}
foreach name, settings : checkpoints
  foreach type : ['.service', '.timer']
    units += {name + type: ['psd-checkpoint' + type + '.in', settings]}
  endforeach
endforeach
foreach name, unit : units
  configure_file(input: unit[0], output: name, configuration: in_every_unit + unit[1],
                 install_dir: get_option('unitdir'))
endforeach
install_data('psd.sysusers', rename: 'psd.conf', install_dir: 'lib/sysusers.d')

# install_data() would overwrite what the operator has written.
foreach name : ['psd.conf', 'psd.env', 'checkpoint.env', 'follower.conf', 'follower.env']
  meson.add_install_script('sh', '-c', '[ -e "$DESTDIR$2" ] || install -D -m 644 "$1" "$DESTDIR$2"', 'sh',
                           files(name), confdir / name)
endforeach
