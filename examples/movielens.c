/* A recommender: matrix factorisation of GroupLens's MovieLens ratings, by any number of trainers through any
 * number of shards.
 *
 *     psctl run -n 2 -s 2 -- movielens ratings.csv
 *
 * The ids in the file are the tables' keys. Nothing counts the users and films, or numbers them anew. */
#include <math.h>
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>

#include "ratings.h"

enum {
    FACTORS = 32,
    BIAS = FACTORS, /* its place in a row, after the factors */
    WIDTH = FACTORS + 1,
    BATCH = 512, /* ratings in a step, over all trainers */
    EPOCHS = 10
};

#define L2 0.1f

/* A table, and what one batch uses of it: an entry for each rating, so ids may repeat. */
typedef struct {
    PsVariable *table;
    int64_t ids[BATCH];
    float rows[BATCH][WIDTH], gradients[BATCH][WIDTH];
} Embedding;

static Embedding users, films;
static Ratings training, test;
static float mean;

static void check(PsStatus status)
{
    if (status == PS_OK)
        return;
    fprintf(stderr, "movielens: %s\n", ps_error_message());
    exit(1);
}

static void declare(PsClient *ps)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.init = "normal(std=0.01)";
    spec.optimizer = "adagrad(lr=0.05)";
    spec.reduce = PS_REDUCE_SUM; /* the loss is a sum over ratings, whichever trainer has them */
    check(ps_declare_table(ps, "users", WIDTH, &spec, &users.table));
    check(ps_declare_table(ps, "films", WIDTH, &spec, &films.table));
}

/* An id that was never trained reads as its initial row. The wait also covers the step before. */
static void fetch_rows(PsClient *ps, const Rating *batch, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        users.ids[i] = batch[i].user;
        films.ids[i] = batch[i].film;
    }
    ps_prefetch(users.table, users.ids, count, users.rows[0], NULL);
    ps_prefetch(films.table, films.ids, count, films.rows[0], NULL);
    check(ps_wait(ps));
}

static float predict(const float *user, const float *film)
{
    float stars = mean + user[BIAS] + film[BIAS];
    for (int k = 0; k < FACTORS; k++)
        stars += user[k] * film[k];
    return stars;
}

/* A rating's loss is half of: its squared error, plus L2 times the squares of its two rows. */
static void take_step(PsClient *ps, const Rating *batch, size_t count)
{
    fetch_rows(ps, batch, count);
    for (size_t i = 0; i < count; i++) {
        const float *user = users.rows[i], *film = films.rows[i];
        float error = predict(user, film) - batch[i].stars;
        for (int k = 0; k < WIDTH; k++) {
            users.gradients[i][k] = error * (k == BIAS ? 1 : film[k]) + L2 * user[k];
            films.gradients[i][k] = error * (k == BIAS ? 1 : user[k]) + L2 * film[k];
        }
    }
    ps_send_rows(users.table, users.ids, count, users.gradients[0], NULL);
    ps_send_rows(films.table, films.ids, count, films.gradients[0], NULL);
    ps_step(ps, NULL);
}

static size_t batch_size(const Ratings *ratings, size_t first)
{
    return ratings->count - first < BATCH ? ratings->count - first : BATCH;
}

static double test_rmse(PsClient *ps)
{
    double sum = 0;
    for (size_t first = 0; first < test.count; first += BATCH) {
        size_t count = batch_size(&test, first);
        fetch_rows(ps, test.items + first, count);
        for (size_t i = 0; i < count; i++)
            sum += pow(predict(users.rows[i], films.rows[i]) - test.items[first + i].stars, 2);
    }
    return sqrt(sum / (double)test.count);
}

/* Each trainer takes its share of every batch. */
static void train_epoch(PsClient *ps)
{
    size_t n_trainers = (size_t)ps_trainers(ps), place = (size_t)ps_rank(ps) % n_trainers;
    for (size_t first = 0; first < training.count; first += BATCH) {
        size_t count = batch_size(&training, first);
        size_t begin = count * place / n_trainers, end = count * (place + 1) / n_trainers;
        take_step(ps, training.items + first + begin, end - begin);
    }
}

int main(int argc, char **argv)
{
    if (argc != 2 || argv[1][0] == '-') {
        fputs("usage: movielens RATINGS.CSV\n", stderr);
        return 2;
    }
    ratings_load(argv[1], &training, &test);
    double sum = 0;
    for (size_t i = 0; i < training.count; i++)
        sum += training.items[i].stars;
    mean = (float)(sum / (double)training.count);

    PsClient *ps = NULL;
    check(ps_connect(NULL, &ps)); /* the servers, the rank and the mode come from the environment */
    declare(ps);
    if (ps_rank(ps) == 0)
        printf("%zu ratings to train on, with a mean of %.4f; %zu held out\n", training.count, mean,
               test.count);
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        ratings_shuffle(&training, (uint64_t)epoch);
        train_epoch(ps);
        if (ps_rank(ps) == 0)
            printf("epoch %d: test rmse %.4f\n", epoch, test_rmse(ps));
        fflush(stdout);
    }
    ps_barrier(ps, NULL); /* in an async run, the others may be behind */
    check(ps_complete(ps));
    if (ps_rank(ps) == 0)
        printf("rmse %.4f\n", test_rmse(ps));
    check(ps_close(ps));

    free(training.items);
    free(test.items);
    return 0;
}
