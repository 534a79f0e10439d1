includes = include_directories('.', 'client')
vectorise = ['-O3']
subdir('common')
subdir('client')
subdir('server')
subdir('mpi')
