/* What a shard saves as it stops. The test plays the thread that is applying a step. */
#include "server/checkpoint/data_dir.h"
#include "server/checkpoint/format/files.h"
#include "support/harness.h"

static void *save(void *engine)
{
    return GINT_TO_POINTER(storage_save_finals(engine, &(PsError){0}));
}

TEST(the_last_save_does_not_cut_through_a_step_that_is_being_applied)
{
    g_autofree char *directory = g_dir_make_tmp("psd-XXXXXX", NULL);
    PsEngine *engine = engine_new((PsShard){0, 1}, MIB);
    engine->storage = (PsStorage){directory, 1, 1};
    PsJob *job = NULL;
    PsError error;
    CHECK_INT(engine_add_job(engine, "job", &job, &error), PS_OK);
    job->identity = 1;
    job->step = 4;
    job->applying = true;

    pthread_t saver;
    pthread_create(&saver, NULL, save, engine);
    g_usleep(100 * MILLISECOND); /* the step's length; any would do */
    {
        LOCK(&job->lock);
        job->step = 5;
        job->applying = false;
    }
    void *status = NULL;
    pthread_join(saver, &status);
    CHECK_INT(GPOINTER_TO_INT(status), PS_OK);
    CHECK_INT(job->keeping.listing->len, 1);
    CHECK_INT(g_array_index(job->keeping.listing, PsCheckpointInfo, 0).step, 5);
    engine_free(engine);
    CHECK_INT(files_remove(directory, &error), PS_OK);
}
