if mpi.found()
  executable('trainer', 'trainer.c', dependencies: [psclient, mpi])
  executable('rings', 'rings.c', dependencies: common, build_rpath: '$ORIGIN/../../src/mpi')
endif
