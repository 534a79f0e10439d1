test('versions', executable('test_versions', 'test_versions.c', dependencies: through_library), kwargs: test_setup)
