/* How a leg's units become operations, and their answers become values. The client's lock guards the leg. */
#pragma once

#include "client/core/call.h"

/* Adds the operation for these units. `record` comes with its slot and sequence number, and gets the rest.
 * `is_mapped` says that the shard has mapped the call's region. */
void leg_encode(const PsLeg *leg, uint32_t first, uint32_t count, bool is_mapped, PsRecord *record,
                PsFrameWriter *out);
/* Where an answer of `size` bytes for the unit belongs as it is, or NULL. */
void *leg_place(const PsLeg *leg, uint32_t unit, size_t size);
/* Copies the answer for these units to where the call wants it. `in_region` is as in the operation's flags.
 */
PsStatus leg_decode(const PsLeg *leg, uint32_t first, uint32_t count, bool in_region, PsReader payload,
                    PsError *error);
