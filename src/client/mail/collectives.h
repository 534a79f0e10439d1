/* The tasks that concern all trainers at once: collectives, and the abort of a step. Making one needs no
 * lock. */
#pragma once

#include "client/mail/mail.h"

/* An all-reduce or a broadcast, whose result replaces `values`. A trainer that `listens` to a broadcast sends
 * no values. Collectives are matched by the order in which each trainer begins them. */
PsMailTask *mail_new_collective(PsMail *mail, const char *what, const PsTerms *terms, void *values,
                                bool listens);
/* The task of a ps_abort_step(). */
PsMailTask *mail_new_step_abort(PsMail *mail, int64_t step, const char *reason);
