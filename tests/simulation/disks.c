#include "simulation/disks.h"

#include "server/checkpoint/data_dir.h"

typedef struct {
    const PsStorage *storage;
    void *(*run)(void *task); /* NULL once it has happened */
    void *task;
} PsDiskTask;

static PsDisks *current;

static void happen(void *object)
{
    PsDiskTask *task = object;
    if (!task->run)
        return;
    g_queue_remove(&current->tasks, task);
    (g_steal_pointer(&task->run))(task->task);
}

static void defer(void *job, void *(*run)(void *task), void *object)
{
    PsWorld *world = current->world;
    PsDiskTask *task = world_allocate(world, sizeof *task);
    *task = (PsDiskTask){((PsJob *)job)->storage, run, object};
    g_queue_push_tail(&current->tasks, task);
    world_at(world, world->now + world_between(world, 0, current->slowest), happen, task);
}

void disks_init(PsDisks *disks, PsWorld *world, PsTime slowest)
{
    char *root = g_dir_make_tmp("psd-simulation-XXXXXX", NULL);
    g_assert(root);
    *disks = (PsDisks){world, root, g_build_filename(root, "data", NULL),
                       g_build_filename(root, "void", NULL), .slowest = slowest};
    current = disks;
}

void disks_clear(PsDisks *disks)
{
    files_remove(disks->root, &(PsError){0});
    g_free(disks->root);
    g_free(disks->directory);
    g_free(disks->void_directory);
}

void disks_open(PsDisks *disks, PsEngine *engine)
{
    engine->storage = (PsStorage){disks->directory, .n_kept = 2, .full_every = 3, .defer = defer};
    PsError error;
    if (storage_open(engine, &error) != PS_OK)
        world_fail(disks->world, "shard %u does not start: %s", engine->shard.index, error.message);
}

void disks_finish(PsDisks *disks, PsEngine *engine, bool lost)
{
    if (lost)
        engine->storage.directory = disks->void_directory;
    QUEUE_EACH (node, &disks->tasks)
        if (((PsDiskTask *)node->data)->storage == &engine->storage)
            happen(node->data);
}
