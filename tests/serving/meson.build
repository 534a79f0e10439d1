# Under TSan it is the longest, so it begins first.
versions = executable('test_versions', 'test_versions.c', dependencies: through_library)
test('versions', versions, priority: 1, kwargs: test_setup)
repeating += {'versions': versions}
