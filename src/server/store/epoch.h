/* An *epoch* is the time between two cuts of a job on one shard (copy_on_write.h). They are numbered from 1.
 *
 * A standby ends thousands a second, and a row has room for only 32 bits of the number. So a row bears a
 * *stamp*, which is those bits, and stamps are compared modulo 2^32. That is sound while all of them lie
 * within 2^31 epochs of each other. The job sees to it by *aging* its tables now and then: it raises every
 * stamp that is older than STAMP_AGE_KEPT to that age, which is far older than any cut can tell. */
#pragma once

#include "common/base/base.h"

typedef uint64_t PsEpoch;

#define MAX_BASE_AGE ((PsEpoch)1 << 28) /* of a cut's base, and of a cut that is still being read */
#define STAMP_AGE_KEPT ((PsEpoch)1 << 30)
#define AGING_PERIOD ((PsEpoch)1 << 27)

/* No epoch has the stamp 0, which stands for none. */
static inline PsEpoch epoch_after(PsEpoch epoch)
{
    return epoch + 1 + !(uint32_t)(epoch + 1);
}

static inline uint32_t epoch_stamp(PsEpoch epoch)
{
    return (uint32_t)epoch;
}

/* `near` is any recent epoch. */
static inline PsEpoch epoch_of_stamp(uint32_t stamp, PsEpoch near)
{
    return near + (PsEpoch)(int32_t)(stamp - epoch_stamp(near));
}

static inline bool stamp_is_before(uint32_t stamp, PsEpoch epoch)
{
    return !stamp || (int32_t)(stamp - epoch_stamp(epoch)) < 0;
}
