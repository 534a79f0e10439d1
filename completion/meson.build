completions = get_option('datadir') / 'bash-completion/completions'
install_data('psd.bash', rename: 'psd', install_dir: completions)
foreach name : ['psctl', 'psbench']
  install_symlink(name, pointing_to: 'psd', install_dir: completions)
endforeach
