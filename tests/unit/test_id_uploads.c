/* The ids that a session is sent for its erasures. */
#include "server/engine/sessions/id_upload.h"
#include "support/harness.h"

static void check_taken(PsIdUploads *uploads, uint64_t ticket, uint64_t n_ids)
{
    PsError error;
    PsIdUpload *upload = NULL;
    CHECK_INT(id_uploads_take(uploads, ticket, n_ids + 1, &upload, &error), PS_BUSY);
    CHECK_INT(id_uploads_take(uploads, ticket, n_ids, &upload, &error), PS_OK);
    id_upload_free(upload);
}

TEST(uploads_that_take_turns_each_keep_their_ids)
{
    PsBudget budget = {.limit = MIB, .lock = PTHREAD_MUTEX_INITIALIZER};
    PsIdUploads uploads = {0};
    PsError error;
    for (int64_t id = 0; id < 8; id++)
        CHECK_INT(id_uploads_add(&uploads, &budget, 1, 1 + id % 3, &id, 1, &error), PS_OK);
    id_uploads_give_up(&uploads, 2);
    check_taken(&uploads, 1, 3);
    check_taken(&uploads, 3, 2);
    CHECK_INT(budget_used(&budget), 0);
    id_uploads_clear(&uploads);
}

TEST(uploads_from_before_the_number_of_shards_changed_are_given_up)
{
    PsBudget budget = {.limit = MIB, .lock = PTHREAD_MUTEX_INITIALIZER};
    PsIdUploads uploads = {0};
    PsError error;
    CHECK_INT(id_uploads_add(&uploads, &budget, 2, 1, &(int64_t){7}, 1, &error), PS_OK);
    CHECK_INT(id_uploads_add(&uploads, &budget, 3, 2, &(int64_t){7}, 1, &error), PS_OK);
    check_taken(&uploads, 2, 1);
    CHECK_INT(budget_used(&budget), 0);
    id_uploads_clear(&uploads);
}

TEST(empty_uploads_end_at_the_budget)
{
    PsBudget budget = {.limit = 64 * KIB, .lock = PTHREAD_MUTEX_INITIALIZER};
    PsIdUploads uploads = {0};
    PsError error;
    uint64_t ticket = 0;
    while (id_uploads_add(&uploads, &budget, 1, ticket, NULL, 0, &error) == PS_OK)
        CHECK(ticket++ < KIB);
    CHECK_INT(error.status, PS_EXHAUSTED);
    id_uploads_clear(&uploads);
    CHECK_INT(budget_used(&budget), 0);
}
