/* A 784-128-10 network with a ReLU between and a cross-entropy loss. It knows nothing of psd. */
#pragma once

#include "images.h"

enum {
    HIDDEN = 128
};

typedef struct {
    float w1[PIXELS][HIDDEN], b1[HIDDEN];
    float w2[HIDDEN][CLASSES], b2[CLASSES];
} Network;

/* Sets `gradient` to that of the mean loss over the chosen images, and returns that loss. */
float network_gradient(const Network *network, const Images *images, const int *chosen, int count,
                       Network *gradient);

/* The share of the images that it gets right. */
double network_accuracy(const Network *network, const Images *images);

/* The same for one image, a layer at a time. `hidden` has HIDDEN activations, and `hidden_errors` their
 * gradient. */

void bottom_forward(const Network *network, const uint8_t *pixels, float *hidden);
/* Returns the class with the highest score. */
int top_forward(const Network *network, const float *hidden, float *scores);
/* Adds `share` times the image's gradient, and returns its loss. */
float top_backward(const Network *network, const float *hidden, int label, float share, Network *gradient,
                   float *hidden_errors);
void bottom_backward(const uint8_t *pixels, const float *hidden_errors, Network *gradient);
