#include "common/base/copy.h"

#include "common/base/vector.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

typedef uint8_t PsLine __attribute__((vector_size(32), aligned(1), may_alias));

/* Of a block, four stretches side by side come from memory faster than one. */
FOR_EACH_ISA(void, copy_lines, (PsLine * out, const PsLine *lines, size_t count), {
    size_t stretch = count / 2048 * 512;
    for (size_t first = 0; first < stretch; first += 2) {
        for (size_t i = first; i < 4 * stretch; i += stretch) {
            out[i] = lines[i];
            out[i + 1] = lines[i + 1];
        }
    }
    for (size_t i = 4 * stretch; i < count; i += 2) {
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

void copy_uncached(void *out, const void *bytes, size_t size)
{
    uint8_t *to = out;
    const uint8_t *from = bytes;
    size_t done = 0;
#ifdef __x86_64__
    done = MIN(-(uintptr_t)out % 64, size);
    memcpy(to, from, done);
    for (; done + 64 <= size; done += 64)
        for (size_t i = done; i < done + 64; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
    _mm_sfence();
#endif
    copy_values(to + done, from + done, size - done);
}

bool copy_finite_uncached(float *out, const float *values, size_t count)
{
    _Alignas(64) float tile[2048];
    bool are_finite = true;
    for (size_t done = 0, n = 0; done < count; done += n) {
        n = MIN(count - done, G_N_ELEMENTS(tile));
        are_finite &= vector_copy_finite(tile, values + done, n);
        copy_uncached(out + done, tile, n * sizeof *tile);
    }
    return are_finite;
}
