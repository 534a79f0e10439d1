#include "server/engine/steps/contribution.h"

PsContribution *contribution_new(uint32_t rank, float weight, GPtrArray *gradients, GBytes *state)
{
    PsContribution *contribution = g_new(PsContribution, 1);
    *contribution = (PsContribution){rank, weight, gradients, state ? g_bytes_ref(state) : NULL};
    return contribution;
}

void contribution_free(PsContribution *contribution)
{
    g_ptr_array_unref(contribution->gradients);
    g_bytes_unref(contribution->state);
    g_free(contribution);
}

size_t contributions_count_void(const GPtrArray *contributions)
{
    size_t count = 0;
    for (size_t i = 0; i < contributions->len; i++) {
        const GPtrArray *gradients = ((const PsContribution *)contributions->pdata[i])->gradients;
        for (size_t j = 0; j < gradients->len; j++)
            count += ((const PsGradient *)gradients->pdata[j])->part->discarded;
    }
    return count;
}

static int compare_parts(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const PsTerm *)a)->gradient->part;
    uintptr_t right = (uintptr_t)((const PsTerm *)b)->gradient->part;
    return (left > right) - (left < right);
}

PsStatus contributions_apply(const GPtrArray *contributions, size_t *n_overflowsp, PsError *error)
{
    g_autoptr(GArray) list = g_array_new(false, false, sizeof(PsTerm));
    double total_weight = 0;
    for (size_t i = 0; i < contributions->len; i++) {
        const PsContribution *contribution = contributions->pdata[i];
        total_weight += contribution->weight;
        for (size_t j = 0; j < contribution->gradients->len; j++)
            g_array_append_val(list, ((PsTerm){contribution->gradients->pdata[j], contribution->weight}));
    }
    g_array_sort(list, compare_parts); /* a stable sort, so each part's terms stay in rank order */

    const PsTerm *terms = (const PsTerm *)list->data;
    PsStatus status = PS_OK;
    for (size_t first = 0, end = 0; first < list->len; first = end) {
        while (end < list->len && compare_parts(&terms[first], &terms[end]) == 0)
            end++;
        PsError failure;
        if (gradient_apply(&terms[first], end - first, (float)total_weight, n_overflowsp, &failure) != PS_OK)
            status = error_set(error, failure.status, "variable '%s': %s",
                               terms[first].gradient->part->definition.name, failure.message);
    }
    return status;
}
