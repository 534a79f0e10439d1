includes = include_directories('.', 'client')
vectorise = ['-O3']
subdir('common')
subdir('server')
subdir('manage')
subdir('client')
subdir('mpi')
