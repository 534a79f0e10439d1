#include "server/store/optimizers/optimizer.h"

extern const PsOptimizerKind optimizer_sgd, optimizer_adagrad, optimizer_rmsprop, optimizer_adam,
    optimizer_adamw, optimizer_ftrl, optimizer_add, optimizer_rowwise_adagrad;

static const PsForm *const forms[] = {
    &optimizer_sgd.form,  &optimizer_adagrad.form,         &optimizer_rmsprop.form,
    &optimizer_adam.form, &optimizer_adamw.form,           &optimizer_ftrl.form,
    &optimizer_add.form,  &optimizer_rowwise_adagrad.form, NULL,
};

PsStatus optimizer_parse(PsOptimizer *optimizer, const char *text, PsError *error)
{
    *optimizer = (PsOptimizer){0};
    if (!*text)
        return PS_OK;
    const PsForm *form = NULL;
    TRY(spec_parse("optimizer", forms, text, &form, optimizer->settings, error));
    optimizer->kind = (const PsOptimizerKind *)form;
    optimizer->layout = optimizer->kind->layout(optimizer->settings);
    return optimizer_check(optimizer, error);
}

void optimizer_format(const PsOptimizer *optimizer, char text[MAX_SPEC + 1])
{
    *text = '\0';
    if (optimizer->kind)
        spec_format(&optimizer->kind->form, optimizer->settings, text);
}

PsStatus optimizer_check(const PsOptimizer *optimizer, PsError *error)
{
    const PsOptimizerKind *kind = optimizer->kind;
    const char *objection = kind->objection ? kind->objection(optimizer->settings) : NULL;
    if (objection)
        return error_set(error, PS_INVALID, "%s: %s", kind->form.name, objection);
    unsigned missing = kind->layout(optimizer->settings) & ~optimizer->layout;
    if (missing)
        return error_set(error, PS_INVALID,
                         "%s: these settings need the state %s, which it was declared without; " TO_ALTER,
                         kind->form.name, kind->states[__builtin_ctz(missing)]);
    return PS_OK;
}

void updater_init(PsUpdater *updater, const PsOptimizer *optimizer)
{
    updater->optimizer = *optimizer;
    updater->kernel = optimizer->kind->kernels[isa_best()];
    updater->update = 0;
    updater->last_change =
        optimizer->kind->drifts && optimizer->kind->drifts(optimizer->settings) ? UINT32_MAX : 2;
    updater->n_overflows = 0;
}
