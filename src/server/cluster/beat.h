/* A PsBeat on the wire. */
#pragma once

#include "common/wire/message.h"
#include "pair.pb-c.h"
#include "server/cluster/pair.h"

/* Returns its size. `bytes` has room for an operation's payload. */
size_t beat_pack(const PsBeat *beat, uint8_t *bytes);
PsBeat beat_of_message(const Ps__V1__Beat *message);

Ps__V1__DiskVersion message_of_disk_version(PsDiskVersion version);
/* All zeros for NULL. */
PsDiskVersion disk_version_of_message(const Ps__V1__DiskVersion *message);
