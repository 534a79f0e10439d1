simulated = declare_dependency(sources: files('network.c', 'plan.c', 'process.c', 'seeds.c', 'world.c'),
  dependencies: from_inside)
training = executable('test_simulation', 'audit.c', 'cells.c', 'ledger.c', 'simulation.c', 'test_simulation.c',
  'trainer.c', dependencies: simulated)
mailing = executable('test_mail_simulation', 'mail/correspondent.c', 'mail/script.c', 'mail/test_mail_simulation.c',
  link_args: '-Wl,--wrap=mailbox_post,--wrap=mailbox_free', dependencies: simulated)
test('simulation', training, kwargs: test_setup)
test('mail_simulation', mailing, kwargs: test_setup)
