/* Keeps a job's tables in Redis, a second behind training:
 *
 *     PS_SERVERS=a:7164,b:7164 redis-feed 127.0.0.1 6379
 *
 * Each table is a hash "psd:TABLE", with an id in decimal as the field and the row's float32 bytes as the
 * value. "psd" has the step of the last version. Rows are written as they come, so a reader may see two
 * versions mixed. A table that starts over is built under another key, and takes the old one's place when it
 * is whole. */
#include <hiredis/hiredis.h>
#include <inttypes.h>
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static redisContext *redis;
static size_t n_unanswered;

static void fail(const char *message)
{
    fprintf(stderr, "redis-feed: %s\n", message);
    exit(1);
}

static void check(PsStatus status)
{
    if (status != PS_OK)
        fail(ps_error_message());
}

#define SEND(...) (redisAppendCommand(redis, __VA_ARGS__), n_unanswered++)

/* Waits for all that was sent, and returns the last reply. */
static const redisReply *finish(void)
{
    static redisReply *reply;
    for (; n_unanswered; n_unanswered--) {
        freeReplyObject(reply);
        if (redisGetReply(redis, (void **)&reply) != REDIS_OK)
            fail(redis->errstr);
        if (reply->type == REDIS_REPLY_ERROR)
            fail(reply->str);
    }
    return reply;
}

/* The set "psd-building" names the tables that have started over since the last version. */
static const char *prefix_of(const char *table)
{
    SEND("SISMEMBER psd-building %s", table);
    return finish()->integer ? "psd-next:" : "psd:";
}

static void apply_to_table(const PsChange *change)
{
    const char *table = change->variable->name, *prefix = prefix_of(table);
    size_t width = change->variable->width;
    if (change->kind == PS_CHANGE_START_OVER) {
        printf("%s starts over: %s\n", table, change->reason);
        SEND("UNLINK psd-next:%s", table);
        SEND("SADD psd-building %s", table);
    } else if (change->kind == PS_CHANGE_DROP) {
        SEND("UNLINK psd:%s psd-next:%s", table, table);
    }
    for (size_t i = 0; i < change->n_ids; i++) {
        if (change->kind == PS_CHANGE_REMOVALS)
            SEND("HDEL %s%s %" PRId64, prefix, table, change->ids[i]);
        else
            SEND("HSET %s%s %" PRId64 " %b", prefix, table, change->ids[i],
                 (const float *)change->values + i * width, width * sizeof(float));
    }
}

/* Every table starts over before the first version, so any other was dropped while this program was not
 * running. */
static void remove_dropped_tables(void)
{
    SEND("EVAL %s 0",
         "for _, key in ipairs(redis.call('KEYS', 'psd:*')) do "
         "  if redis.call('SISMEMBER', 'psd-building', key:sub(5)) == 0 then redis.call('UNLINK', key) end "
         "end");
}

static void publish(const PsVersion *version)
{
    static bool has_published;
    if (!has_published)
        remove_dropped_tables();
    has_published = true;
    static const char script[] = "for _, table in ipairs(redis.call('SMEMBERS', 'psd-building')) do "
                                 "  redis.call('UNLINK', 'psd:' .. table) "
                                 "  if redis.call('EXISTS', 'psd-next:' .. table) == 1 then "
                                 "    redis.call('RENAME', 'psd-next:' .. table, 'psd:' .. table) "
                                 "  end "
                                 "end "
                                 "redis.call('DEL', 'psd-building')";
    SEND("EVAL %s 0", script);
    SEND("SET psd %" PRId64, version->step);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        fail("usage: redis-feed HOST PORT");
    redis = redisConnect(argv[1], (int)strtol(argv[2], NULL, 10));
    if (redis->err)
        fail(redis->errstr);
    setlinebuf(stdout);
    SEND("DEL psd-building");

    PsOptions options = PS_OPTIONS_INIT;
    options.observer = 1;
    PsClient *client = NULL;
    PsFeed *feed = NULL;
    check(ps_connect(&options, &client));
    check(ps_follow(client, NULL, &feed));
    for (const PsChange *change = NULL;; finish()) {
        PsStatus status = ps_feed_next(feed, 10, &change);
        if (status == PS_TIMEOUT) { /* the shards are away, and the feed will find them again */
            fprintf(stderr, "redis-feed: %s\n", ps_error_message());
            continue;
        }
        check(status);
        if (change->kind == PS_CHANGE_VERSION)
            publish(change->version);
        else if (change->variable->width ||
                 change->kind == PS_CHANGE_START_OVER) /* it may have been a table */
            apply_to_table(change);
    }
}
