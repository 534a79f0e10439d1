/* A client's handle on a variable. The client owns it. Its first part does not change once it is made. */
#pragma once

#include "common/wire/definition.h"

/* A PsInfo with all that it points to. */
typedef struct {
    PsInfo info;
    PsDefinition definition;
    PsPartStats tally;
} PsDescription;

struct PsVariable {
    PsClient *client;
    uint32_t number; /* by which records name it */
    size_t width, n_elements, element_size;
    atomic_bool trainable, on_arrival; /* these two do, when it is altered */
    uint32_t n_shards, n_lanes;
    uint32_t *blocks; /* sorted by shard, and then by lane */
    uint32_t *starts; /* lane l of shard s has the blocks from starts[s * n_lanes + l] up to the next start */
    char *name;

    /* Guarded by the client's lock. */
    unsigned n_released, n_reads; /* the calls under way, and the reads among them */
    bool tuning;                  /* the last of them is a tune */
    GQueue held;                  /* the calls that wait for those */
    atomic_bool narrow;           /* it travels as bfloat16 */
    PsDescription *_Atomic description;
    GSList *descriptions; /* that callers may still point to */
};

PsVariable *variable_new(PsClient *client, uint32_t number, uint32_t n_shards, uint32_t n_lanes,
                         const PsDefinition *definition);
void variable_free(PsVariable *variable);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsVariable, variable_free)

/* Whether the handle would do for a variable with this definition. */
bool variable_fits(const PsVariable *variable, const PsDefinition *definition);
void variable_describe(PsVariable *variable, const PsDefinition *definition, PsPartStats tally);

/* Free it with g_free(). */
PsDescription *description_new(const PsDefinition *definition, PsPartStats tally);
void description_set_tally(PsDescription *description, PsPartStats tally);
