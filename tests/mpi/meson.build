if mpi.found()
  executable('trainer', 'trainer.c', dependencies: [psclient, mpi])
endif
