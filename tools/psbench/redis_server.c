#include "psbench/redis_server.h"

#include <signal.h>
#include <sys/wait.h>

void redis_start(PsRedis *redis, const char *program)
{
    *redis = (PsRedis){.port = bench_free_port(), .directory = bench_make_directory()};
    g_autofree char *port = g_strdup_printf("%d", redis->port);
    const char *command[] = {program,
                             "redis-server",
                             "--bind",
                             "127.0.0.1",
                             "--port",
                             port,
                             "--save",
                             "",
                             "--dir",
                             redis->directory,
                             "--repl-diskless-sync-delay",
                             "0",
                             NULL};
    g_autoptr(GError) failure = NULL;
    if (!g_spawn_async(NULL, (char **)command, NULL,
                       G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_DO_NOT_REAP_CHILD,
                       child_prepare, NULL, &redis->pid, &failure))
        bench_fail("%s", failure->message);
    while ((redis->context = redisConnect("127.0.0.1", redis->port))->err) {
        if (waitpid(redis->pid, NULL, WNOHANG))
            bench_fail("Redis did not start");
        redisFree(redis->context);
        g_usleep(10000);
    }
}

void redis_stop(PsRedis *redis)
{
    redisFree(redis->context);
    kill(redis->pid, SIGKILL);
    waitpid(redis->pid, NULL, 0);
    bench_remove_directory(redis->directory);
    g_free(redis->directory);
}

void redis_ask_rows(PsRedis *redis, const int64_t *ids, size_t n_ids, float (*rows)[SPARSE_WIDTH])
{
    const char *words[1 + 2 * MOST_IDS];
    size_t sizes[1 + 2 * MOST_IDS], n_words = 0;
    words[n_words] = rows ? "MSET" : "MGET";
    sizes[n_words++] = 4;
    for (size_t i = 0; i < n_ids; i++) {
        words[n_words] = (const char *)&ids[i];
        sizes[n_words++] = sizeof *ids;
        if (rows) {
            words[n_words] = (const char *)rows[i];
            sizes[n_words++] = ROW_SIZE;
        }
    }
    redisAppendCommandArgv(redis->context, (int)n_words, words, sizes);
}

redisReply *redis_reply(PsRedis *redis)
{
    redisReply *reply = NULL;
    if (redisGetReply(redis->context, (void **)&reply) != REDIS_OK || reply->type == REDIS_REPLY_ERROR)
        bench_fail("Redis: %s", reply ? reply->str : redis->context->errstr);
    return reply;
}
