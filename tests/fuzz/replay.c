/* fuzz_TARGET FILE...: runs a target on each file without libFuzzer, and prints its name once it has passed.
 */
#include <stdio.h>

#include "fuzz.h"

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    LLVMFuzzerInitialize(&argc, &argv);
    for (int i = 1; i < argc; i++) {
        g_autofree char *data = NULL;
        g_autoptr(GError) error = NULL;
        size_t size = 0;
        if (!g_file_get_contents(argv[i], &data, &size, &error))
            g_error("%s", error->message);
        LLVMFuzzerTestOneInput((uint8_t *)data, size);
        puts(argv[i]);
    }
    return 0;
}
