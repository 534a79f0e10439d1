#include "support/vectors.h"

GKeyFile *vectors_load(const char *name)
{
    g_autofree char *path = g_build_filename(g_getenv("TESTS") ?: "tests", "vectors", name, NULL);
    GKeyFile *file = g_key_file_new();
    if (!g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, NULL))
        FAIL("cannot read %s; $TESTS must name the tests' directory", path);
    return file;
}

double *vectors_numbers(GKeyFile *file, const char *group, const char *key, size_t *countp)
{
    double *numbers = g_key_file_get_double_list(file, group, key, countp, NULL);
    if (!numbers || !*countp)
        FAIL("[%s] has no numbers under %s", group, key);
    return numbers;
}
