#include "server/cluster/beat.h"

#include "common/base/text.h"

Ps__V1__DiskVersion message_of_disk_version(PsDiskVersion version)
{
    Ps__V1__DiskVersion message = PS__V1__DISK_VERSION__INIT;
    message.line = version.line;
    message.term = version.term;
    message.changes = version.n_changes;
    message.last_alone = version.last_alone;
    message.copied = version.n_copied;
    return message;
}

PsDiskVersion disk_version_of_message(const Ps__V1__DiskVersion *message)
{
    return message ? (PsDiskVersion){.line = message->line,
                                     .term = message->term,
                                     .n_changes = message->changes,
                                     .last_alone = message->last_alone,
                                     .n_copied = message->copied}
                   : (PsDiskVersion){0};
}

size_t beat_pack(const PsBeat *beat, uint8_t *bytes)
{
    Ps__V1__DiskVersion disk = message_of_disk_version(beat->disk);
    Ps__V1__Beat message = PS__V1__BEAT__INIT;
    message.format = beat->format;
    message.start = beat->from.start;
    message.address = (char *)beat->from.address;
    message.role = (Ps__V1__PairStatus__Role)beat->role;
    message.shard = beat->shard.index;
    message.shards = beat->shard.count;
    message.sees = beat->sees;
    message.peer = beat->peer;
    message.is_whole = beat->is_whole;
    message.hands_over = beat->hands_over;
    message.dismisses = beat->dismisses;
    message.is_leaving = beat->is_leaving;
    message.term = beat->term;
    message.origin = beat->origin;
    message.takeover_after = time_to_seconds(beat->takeover_after);
    message.key = (char *)beat->key;
    message.disk = beat->has_disk ? &disk : NULL;
    message.has_checkpoints = beat->has_checkpoints;
    message.trouble = (char *)beat->trouble;
    return ps__v1__beat__pack(&message, bytes);
}

PsBeat beat_of_message(const Ps__V1__Beat *message)
{
    PsBeat beat = {
        .format = message->format,
        .from.start = message->start,
        .role = (PsPairRole)MIN((unsigned)message->role, PAIR_RETIRED),
        .shard = {message->shard, message->shards},
        .sees = message->sees,
        .peer = message->peer,
        .is_whole = message->is_whole,
        .hands_over = message->hands_over,
        .dismisses = message->dismisses,
        .is_leaving = message->is_leaving,
        .term = message->term,
        .origin = message->origin,
        .takeover_after = MIN(time_from_seconds(message->takeover_after), MAX_LEASE),
        .has_disk = message->disk != NULL,
        .has_checkpoints = message->has_checkpoints,
        .disk = disk_version_of_message(message->disk),
    };
    text_copy(beat.from.address, message->address, sizeof beat.from.address);
    text_copy(beat.key, message->key, sizeof beat.key);
    text_copy(beat.trouble, message->trouble, sizeof beat.trouble);
    return beat;
}
