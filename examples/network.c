#include "network.h"

#include <math.h>
#include <string.h>

static void add_scaled(float *sum, float factor, const float *values, int count)
{
    for (int i = 0; i < count; i++)
        sum[i] += factor * values[i];
}

void bottom_forward(const Network *network, const uint8_t *pixels, float *hidden)
{
    memcpy(hidden, network->b1, sizeof network->b1);
    for (int p = 0; p < PIXELS; p++)
        if (pixels[p])
            add_scaled(hidden, (float)pixels[p] / 255, network->w1[p], HIDDEN);
    for (int h = 0; h < HIDDEN; h++)
        hidden[h] = hidden[h] > 0 ? hidden[h] : 0;
}

int top_forward(const Network *network, const float *hidden, float *scores)
{
    memcpy(scores, network->b2, sizeof network->b2);
    for (int h = 0; h < HIDDEN; h++)
        add_scaled(scores, hidden[h], network->w2[h], CLASSES);
    int best = 0;
    for (int c = 1; c < CLASSES; c++)
        best = scores[c] > scores[best] ? c : best;
    return best;
}

float top_backward(const Network *network, const float *hidden, int label, float share, Network *gradient,
                   float *hidden_errors)
{
    float scores[CLASSES], score_errors[CLASSES], total = 0;
    int best = top_forward(network, hidden, scores);
    float top = scores[best];
    for (int c = 0; c < CLASSES; c++)
        total += expf(scores[c] - top);
    for (int c = 0; c < CLASSES; c++)
        score_errors[c] = share * (expf(scores[c] - top) / total - (float)(c == label));

    add_scaled(gradient->b2, 1, score_errors, CLASSES);
    for (int h = 0; h < HIDDEN; h++) {
        add_scaled(gradient->w2[h], hidden[h], score_errors, CLASSES);
        hidden_errors[h] = 0;
        for (int c = 0; hidden[h] > 0 && c < CLASSES; c++)
            hidden_errors[h] += network->w2[h][c] * score_errors[c];
    }
    return logf(total) + top - scores[label];
}

void bottom_backward(const uint8_t *pixels, const float *hidden_errors, Network *gradient)
{
    add_scaled(gradient->b1, 1, hidden_errors, HIDDEN);
    for (int p = 0; p < PIXELS; p++)
        if (pixels[p])
            add_scaled(gradient->w1[p], (float)pixels[p] / 255, hidden_errors, HIDDEN);
}

float network_gradient(const Network *network, const Images *images, const int *chosen, int count,
                       Network *gradient)
{
    float loss = 0;
    memset(gradient, 0, sizeof *gradient);
    for (int i = 0; i < count; i++) {
        const uint8_t *pixels = images_pixels(images, chosen[i]);
        float hidden[HIDDEN], hidden_errors[HIDDEN];
        bottom_forward(network, pixels, hidden);
        loss += top_backward(network, hidden, images->labels[chosen[i]], 1 / (float)count, gradient,
                             hidden_errors);
        bottom_backward(pixels, hidden_errors, gradient);
    }
    return loss / (float)count;
}

double network_accuracy(const Network *network, const Images *images)
{
    int n_right = 0;
    for (int i = 0; i < images->count; i++) {
        float hidden[HIDDEN], scores[CLASSES];
        bottom_forward(network, images_pixels(images, i), hidden);
        n_right += top_forward(network, hidden, scores) == images->labels[i];
    }
    return (double)n_right / images->count;
}
