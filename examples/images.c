#include "images.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

static void fail(const char *path, const char *why)
{
    fprintf(stderr, "%s: %s (on Debian, install dataset-fashion-mnist)\n", path, why);
    exit(1);
}

/* An IDX file of bytes: 0, 0, 8, the number of dimensions, each dimension in big-endian, and the data. */
static uint8_t *read_idx(const char *directory, const char *set, const char *kind, int n_dims, int item_size,
                         int *countp)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", directory, set, kind, n_dims);
    gzFile file = gzopen(path, "rb");
    if (!file)
        fail(path, strerror(errno));
    uint8_t head[16];
    if (gzread(file, head, 4 + 4 * n_dims) != 4 + 4 * n_dims || memcmp(head, "\0\0\10", 3) != 0 ||
        head[3] != n_dims)
        fail(path, "not an IDX file of bytes");
    int count = head[5] << 16 | head[6] << 8 | head[7];
    if (head[4] || count < 1 || count > 1000000 || (*countp && count != *countp))
        fail(path, "unexpected number of items");
    uint8_t *data = (uint8_t *)calloc(count, item_size);
    if (!data || gzread(file, data, count * item_size) != count * item_size)
        fail(path, "it is cut short");
    gzclose(file);
    for (int i = 0; item_size == 1 && i < count; i++)
        if (data[i] >= CLASSES)
            fail(path, "a label is out of range");
    *countp = count;
    return data;
}

Images images_load(const char *directory, const char *set)
{
    Images images = {0, NULL, NULL, NULL, -1};
    images.pixels = read_idx(directory, set, "images", 3, PIXELS, &images.count);
    images.labels = read_idx(directory, set, "labels", 1, 1, &images.count);
    images.order = (int *)calloc(images.count, sizeof(int));
    return images;
}

void images_free(Images *images)
{
    free(images->pixels);
    free(images->labels);
    free(images->order);
}

void images_shuffle(Images *images, int64_t epoch)
{
    if (images->epoch == epoch)
        return;
    images->epoch = epoch;
    uint64_t random = (uint64_t)epoch;
    for (int i = 0; i < images->count; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        int other = (int)((random >> 32) * (uint64_t)(i + 1) >> 32);
        images->order[i] = images->order[other];
        images->order[other] = i;
    }
}
