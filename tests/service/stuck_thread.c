/* An LD_PRELOAD library with which the thread that parses the mode "stale:4242" waits until the FIFO
 * $STUCK_PIPE is opened. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((visibility("default"))) int g_ascii_string_to_unsigned(const char *text, unsigned base,
                                                                      uint64_t min, uint64_t max,
                                                                      uint64_t *number, void *error);

int g_ascii_string_to_unsigned(const char *text, unsigned base, uint64_t min, uint64_t max, uint64_t *number,
                               void *error)
{
    if (strcmp(text, "4242") == 0)
        close(open(getenv("STUCK_PIPE") ?: "", O_RDONLY | O_CLOEXEC));
    __typeof__(&g_ascii_string_to_unsigned) real = dlsym(RTLD_NEXT, __func__);
    return real(text, base, min, max, number, error);
}
