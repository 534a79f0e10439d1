/* A text as an optimizer, and as an initializer of every dtype; a second piece tunes the optimizer. What is
 * accepted must read back from its spelling to the same settings, and must give finite values. */
#include <math.h>

#include "fuzz.h"
#include "server/store/initializer.h"
#include "server/store/optimizers/optimizer.h"

#define COUNT 4

static void check_same(const double *settings, const double *again)
{
    for (size_t i = 0; i < MAX_SETTINGS; i++)
        g_assert(settings[i] == again[i]);
}

static void check_optimizer(const PsOptimizer *optimizer)
{
    PsError error;
    PsOptimizer again;
    char text[MAX_SPEC + 1];
    optimizer_format(optimizer, text);
    if (optimizer_parse(&again, text, &error) != PS_OK)
        g_error("'%s' does not read back: %s", text, error.message);
    g_assert(again.kind == optimizer->kind);
    check_same(optimizer->settings, again.settings);

    PsUpdater updater;
    updater_init(&updater, optimizer);
    float planes[(1 + MAX_STATES) * COUNT] = {1, -1, 0, 1e30f};
    for (uint32_t n_updates = 0; n_updates < 3;)
        updater_apply(&updater, &n_updates, planes, COUNT, (float[COUNT]){0.5f, 0, -1e-30f, 1e10f}, COUNT);
    for (size_t i = 0; i < G_N_ELEMENTS(planes); i++)
        g_assert(isfinite(planes[i]));
}

static void try_optimizer(const char *text, const char *tuning)
{
    PsError error;
    PsOptimizer optimizer;
    unsigned named = 0;
    if (optimizer_parse(&optimizer, text, &error) != PS_OK || !optimizer.kind)
        return;
    check_optimizer(&optimizer);
    if (spec_amend(&optimizer.kind->form, tuning, optimizer.settings, &named, &error) == PS_OK &&
        optimizer_check(&optimizer, &error) == PS_OK)
        check_optimizer(&optimizer);
}

static void try_initializer(const char *text, PsDtype dtype)
{
    PsError error;
    PsDefinition definition = {.dtype = dtype, .name = "w"};
    PsInitializer initializer, again;
    g_strlcpy(definition.init, text, sizeof definition.init);
    if (initializer_init(&initializer, &definition, &error) != PS_OK)
        return;
    if (initializer_init(&again, &definition, &error) != PS_OK)
        g_error("'%s' does not read back: %s", definition.init, error.message);
    g_assert(again.kind == initializer.kind);
    check_same(initializer.settings, again.settings);

    _Alignas(8) uint8_t values[COUNT * 8];
    initializer_fill(&initializer, 0, values, COUNT);
    for (size_t i = 0; i < COUNT && !dtypes[dtype].integer; i++)
        g_assert(isfinite(dtype_load_float(dtype, values + i * dtypes[dtype].size)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PsInput input = {data, size}, first = input_piece(&input);
    g_autofree char *text = g_strndup((const char *)first.data, first.size);
    g_autofree char *tuning = g_strndup((const char *)input.data, input.size);
    try_optimizer(text, tuning);
    for (PsDtype dtype = 0; dtype < N_DTYPES; dtype++)
        try_initializer(text, dtype);
    return 0;
}
