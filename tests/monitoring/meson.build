test('waits', executable('test_waits', 'test_waits.c', dependencies: from_inside), kwargs: test_setup)
