#include "common/base/copy.h"

#include "common/base/vector.h"

typedef uint8_t PsLine __attribute__((vector_size(32), aligned(1), may_alias));

FOR_EACH_ISA(void, copy_lines, (PsLine * out, const PsLine *lines, size_t count), {
    for (size_t i = 0; i < count; i += 2) {
        out[i] = lines[i];
        out[i + 1] = lines[i + 1];
        __asm__("" ::: "memory"); /* or the compiler makes a memcpy() of it */
    }
});

void copy_large(void *out, const void *bytes, size_t size)
{
    size_t head = -(uintptr_t)out % 64, body = (size - head) / 64 * 64;
    uint8_t *to = out;
    const uint8_t *from = bytes;
    memcpy(to, from, head);
    copy_lines[isa_best()]((PsLine *)(to + head), (const PsLine *)(from + head), body / sizeof(PsLine));
    memcpy(to + head + body, from + head + body, size - head - body);
}
