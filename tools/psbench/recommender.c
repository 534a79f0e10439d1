/* Workloads with the skewed ids of real recommenders, on a psd of our own. Each checks the values that come
 * back. */
#include <signal.h>

#include "psbench/skewed.h"

typedef struct {
    PsVariable *variable;
    size_t n_rows;
    uint64_t random;
    int64_t *ids;
    float *values;
} PsFeature;

typedef struct {
    PsShape shape;
    PsClient *client;
    PsFeature features[MAX_TABLES];
    float *gradient;
} PsModel;

static void draw_ids(PsFeature *feature, size_t n_ids)
{
    skewed_draw_ids(&feature->random, feature->ids, n_ids, feature->n_rows);
}

static void step(void *object)
{
    PsModel *model = object;
    PsFeature *end = model->features + model->shape.n_tables;
    for (PsFeature *feature = model->features; feature < end; feature++) {
        draw_ids(feature, model->shape.n_ids);
        ps_prefetch(feature->variable, feature->ids, model->shape.n_ids, feature->values, NULL);
    }
    bench_check(ps_wait(model->client));
    for (PsFeature *feature = model->features; feature < end; feature++)
        ps_send_rows(feature->variable, feature->ids, model->shape.n_ids, model->gradient, NULL);
    bench_check(ps_wait(model->client));
}

static void add_feature(PsModel *model, size_t index)
{
    const PsShape *shape = &model->shape;
    model->features[index] = (PsFeature){
        .variable = skewed_declare(model->client, shape, index, COUNTING_OPTIMIZER),
        .n_rows = skewed_count_rows(shape, index),
        .random = index,
        .ids = g_new(int64_t, shape->n_ids),
        .values = bench_floats(shape->n_ids * shape->width, 0),
    };
}

/* Draws all steps' ids again, and checks the rows of the last. Returns how many different ids the steps had,
 * each taken alone. */
static size_t check_feature(PsModel *model, size_t index, size_t n_steps)
{
    const PsShape *shape = &model->shape;
    PsFeature *feature = &model->features[index];
    g_autofree uint32_t *counts = g_new0(uint32_t, feature->n_rows);
    g_autofree uint32_t *last_steps = g_new0(uint32_t, feature->n_rows);
    size_t n_different = 0;
    feature->random = index;
    for (uint32_t number = 1; number <= n_steps; number++) {
        draw_ids(feature, shape->n_ids);
        for (size_t i = 0; i < shape->n_ids; i++) {
            counts[feature->ids[i]]++;
            n_different += last_steps[feature->ids[i]] != number;
            last_steps[feature->ids[i]] = number;
        }
    }
    ps_prefetch(feature->variable, feature->ids, shape->n_ids, feature->values, NULL);
    bench_check(ps_wait(model->client));
    for (size_t i = 0; i < shape->n_ids * shape->width; i++) {
        int64_t id = feature->ids[i / shape->width];
        if (feature->values[i] != -(float)counts[id])
            bench_fail("%s%zu: the row %" PRId64 " has %g after %u gradients", shape->name, index, id,
                       feature->values[i], counts[id]);
    }
    return n_different;
}

static void measure(PsShape shape)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    g_autofree float *gradient = bench_floats(shape.n_ids * shape.width, 1);
    PsModel model = {shape, bench_connect(&daemon, "async"), .gradient = gradient};
    for (size_t i = 0; i < shape.n_tables; i++)
        add_feature(&model, i);
    g_autofree PsSamples *samples = g_new(PsSamples, 1);
    bench_time((PsTask){step, &model}, samples);

    size_t n_different = 0, n_ids = samples->count * shape.n_tables * shape.n_ids;
    for (size_t i = 0; i < shape.n_tables; i++) {
        n_different += check_feature(&model, i, samples->count);
        g_free(model.features[i].ids);
        g_free(model.features[i].values);
    }
    bench_leave(model.client);
    daemon_stop(&daemon, SIGTERM);
    bench_report_steps(shape.name, samples, 1);
    bench_report_of(shape.name, "different ids", 100.0 * (double)n_different / (double)n_ids,
                    "% of a step's");
}

void suite_recommender(void)
{
    if (bench_wants(shape_zipf.name))
        measure(shape_zipf);
    if (bench_wants(shape_criteo.name))
        measure(shape_criteo);
}
