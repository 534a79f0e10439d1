/* Reads that are one call to the user, and that see one version on each follower.
 *
 * They ask for the newest version, and each answer says which it is of. Nearly always those agree. If a
 * follower has switched meanwhile, all are read again from the version that came last, which the follower
 * keeps while it is being read. So a call needs no pin, and no round trip for one. The client's lock guards a
 * group. */
#pragma once

#include "client/runtime/future.h"

typedef struct PsReadGroup PsReadGroup;

/* Takes over the calls, whose legs name their versions if the caller has a pin. `release` gets each call that
 * is over, and frees it. */
void read_group_begin(PsRuntime *runtime, PsCall *const *calls, size_t n_calls, const PsCallOptions *options,
                      void (*release)(PsRuntime *runtime, PsCall *call, bool has_succeeded));
/* For the schedule's report of one of the calls. */
void read_group_take_outcome(PsReadGroup *group, const PsError *error);
/* Submits the groups that are to be read again, which a report must not do. Returns whether there were any.
 */
bool read_groups_advance(PsRuntime *runtime);
