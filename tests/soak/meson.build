executable('regular', 'regular.c', dependencies: psclient)
