executable('counter', 'counter.c', dependencies: psclient)
