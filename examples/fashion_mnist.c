/* The tutorial: any number of trainers learn Fashion-MNIST through any number of shards.
 *
 *     psctl run -n 2 -s 2 -- fashion-mnist [--epochs 5] [--decay] [--bfloat16]
 *                                          [--recover continue|roll-back] [--data DIRECTORY]
 *
 * A step's images follow from its number alone. So a trainer keeps no state of its own, and one that is
 * started again carries on where the weights are. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "network.h"

enum {
    BATCH = 128,
    N_LAYERS = 4
}; /* images in a step, over all trainers */

static Network weights, gradients;

static struct {
    const char *name, *init;
    int64_t shape[2];
    size_t n_dims;
    float *weights, *gradient;
    PsVariable *variable;
} layers[N_LAYERS] = {
    /* As torch.nn.Linear starts: within 1 / sqrt(inputs). */
    {"w1", "uniform(a=-0.0357, b=0.0357)", {PIXELS, HIDDEN}, 2, weights.w1[0], gradients.w1[0], NULL},
    {"b1", "uniform(a=-0.0357, b=0.0357)", {HIDDEN}, 1, weights.b1, gradients.b1, NULL},
    {"w2", "uniform(a=-0.0884, b=0.0884)", {HIDDEN, CLASSES}, 2, weights.w2[0], gradients.w2[0], NULL},
    {"b2", "uniform(a=-0.0884, b=0.0884)", {CLASSES}, 1, weights.b2, gradients.b2, NULL},
};

static struct {
    int epochs;
    bool decay;   /* lower the learning rate at every step */
    PsDtype wire; /* how gradients and weights travel */
    PsRecovery recovery;
    const char *data;
} flags = {5, false, PS_FLOAT32, PS_UNDECIDED, IMAGES_DIRECTORY};

static void check(PsStatus status)
{
    if (status == PS_OK)
        return;
    fprintf(stderr, "fashion-mnist: %s\n", ps_error_message());
    exit(1);
}

/* Every trainer declares the same variables. The first creates them, and the others find them. */
static void declare(PsClient *ps)
{
    for (int i = 0; i < N_LAYERS; i++) {
        PsSpec spec = PS_SPEC_INIT;
        spec.init = layers[i].init;
        spec.optimizer = "adam(lr=1e-3)";
        spec.wire = flags.wire;
        check(ps_declare_dense(ps, layers[i].name, layers[i].shape, layers[i].n_dims, &spec,
                               &layers[i].variable));
    }
}

/* Calls return at once. The wait covers these, and also the sends and the step before them. */
static void fetch_weights(PsClient *ps)
{
    for (;;) {
        for (int i = 0; i < N_LAYERS; i++)
            ps_get(layers[i].variable, layers[i].weights, ps_info(layers[i].variable)->n_elements, NULL);
        PsStatus status = ps_wait(ps);
        if ((status != PS_RESTARTED && status != PS_STOPPED) || flags.recovery == PS_UNDECIDED) {
            check(status);
            return;
        }
        fprintf(stderr, "fashion-mnist: %s; recovering\n", ps_error_message());
        check(ps_recover(ps, flags.recovery));
    }
}

static void set_rate(double rate)
{
    char settings[40];
    snprintf(settings, sizeof settings, "lr=%g", rate);
    for (int i = 0; i < N_LAYERS; i++)
        ps_tune(layers[i].variable, settings, NULL);
}

/* Trains on this trainer's share of a batch, and returns the loss. */
static float take_step(PsClient *ps, const Images *images, const int *batch)
{
    int n_trainers = ps_trainers(ps), place = ps_rank(ps) % n_trainers;
    int first = BATCH * place / n_trainers, count = BATCH * (place + 1) / n_trainers - first;
    float loss = network_gradient(&weights, images, batch + first, count, &gradients);

    for (int i = 0; i < N_LAYERS; i++)
        ps_send(layers[i].variable, layers[i].gradient, ps_info(layers[i].variable)->n_elements, NULL);
    PsCallOptions step = PS_CALL_OPTIONS_INIT;
    step.weight = count; /* the shares may differ by an image */
    ps_step(ps, &step);
    return loss;
}

static void train(PsClient *ps, Images *images, const Images *test)
{
    int64_t per_epoch = images->count / BATCH, n_steps = flags.epochs * per_epoch;
    fetch_weights(ps);
    for (int64_t step = ps_steps(ps); step < n_steps; step = ps_steps(ps)) {
        int epoch = (int)(step / per_epoch), place = (int)(step % per_epoch);
        images_shuffle(images, epoch);
        if (flags.decay)
            set_rate(2e-3 * (double)(n_steps - step) / (double)n_steps);
        float loss = take_step(ps, images, images->order + (size_t)place * BATCH);
        fetch_weights(ps);

        bool ends_epoch = ps_steps(ps) / per_epoch > epoch;
        if (ps_rank(ps) == 0 && isatty(STDERR_FILENO) && ends_epoch)
            fprintf(stderr, "%50s\r", "");
        else if (ps_rank(ps) == 0 && isatty(STDERR_FILENO) && place % 20 == 0)
            fprintf(stderr, "epoch %d: step %d of %d, loss %.3f\r", epoch + 1, place, (int)per_epoch, loss);
        if (ps_rank(ps) == 0 && ends_epoch) {
            printf("epoch %d: test accuracy %.4f\n", epoch + 1, network_accuracy(&weights, test));
            fflush(stdout);
        }
    }
}

static void report(PsClient *ps, const Images *test)
{
    PsShardStats stats = PS_SHARD_STATS_INIT;
    unsigned long long n_bytes = 0;
    for (int shard = 0; shard < ps_shards(ps); shard++) {
        check(ps_shard_stats(ps, shard, &stats));
        n_bytes += stats.bytes_sent + stats.bytes_received;
    }
    printf("moved %llu bytes over %s\n", n_bytes, stats.transport);
    printf("accuracy %.4f\n", network_accuracy(&weights, test));
}

static void read_flags(char **argv)
{
    for (argv++; *argv; argv++) {
        char *end = NULL;
        if (strcmp(*argv, "--decay") == 0) {
            flags.decay = true;
        } else if (strcmp(*argv, "--bfloat16") == 0) {
            flags.wire = PS_BFLOAT16;
        } else if (strcmp(*argv, "--recover") == 0 && argv[1] && strcmp(argv[1], "continue") == 0) {
            flags.recovery = PS_CONTINUE, argv++;
        } else if (strcmp(*argv, "--recover") == 0 && argv[1] && strcmp(argv[1], "roll-back") == 0) {
            flags.recovery = PS_ROLL_BACK, argv++;
        } else if (strcmp(*argv, "--data") == 0 && argv[1]) {
            flags.data = *++argv;
        } else if (strcmp(*argv, "--epochs") != 0 || !argv[1] ||
                   (flags.epochs = (int)strtol(*++argv, &end, 10)) < 1 || *end) {
            fputs("usage: fashion-mnist [--epochs N] [--decay] [--bfloat16] [--recover continue|roll-back] "
                  "[--data DIRECTORY]\n",
                  stderr);
            exit(2);
        }
    }
}

int main(int argc, char **argv)
{
    read_flags(argv);
    Images images = images_load(flags.data, "train"), test = images_load(flags.data, "t10k");

    PsClient *ps = NULL;
    check(ps_connect(NULL, &ps)); /* the servers, the rank and the mode come from the environment */
    declare(ps);
    train(ps, &images, &test);
    check(ps_complete(ps));
    if (ps_rank(ps) == 0)
        report(ps, &test);
    check(ps_close(ps));

    images_free(&images);
    images_free(&test);
    return 0;
}
