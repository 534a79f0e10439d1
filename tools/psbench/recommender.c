/* Workloads with the skewed ids of real recommenders, on a psd of our own. Each checks the values that come
 * back. */
#include <signal.h>

#include "psbench/model.h"

static void measure(PsShape shape)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    PsModel model;
    model_open(&model, shape, &daemon);
    g_autofree PsSamples *samples = g_new(PsSamples, 1);
    bench_time((PsTask){model_step, &model}, samples);

    size_t n_different = model_check(&model, model.client),
           n_ids = samples->count * shape.n_tables * shape.n_ids;
    model_close(&model);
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
