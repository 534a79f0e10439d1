/* Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), as Debian's dataset-fashion-mnist installs it. */
#pragma once

#include <stdint.h>

#define IMAGES_DIRECTORY "/usr/share/datasets/fashion-mnist"

enum {
    PIXELS = 28 * 28,
    CLASSES = 10
};

typedef struct {
    int count;
    uint8_t *pixels; /* PIXELS for each image */
    uint8_t *labels;
    int *order; /* a permutation of the images */
    int64_t epoch;
} Images;

/* `set` is "train" or "t10k". Says why and exits if it cannot. */
Images images_load(const char *directory, const char *set);
void images_free(Images *images);

static inline const uint8_t *images_pixels(const Images *images, int index)
{
    return images->pixels + (int64_t)index * PIXELS;
}

/* Puts `order` into the one order that belongs to this epoch, so that all trainers agree on it. */
void images_shuffle(Images *images, int64_t epoch);
