/* A psd that is started as a child process, for psctl run, psbench and the tests. It dies with its parent.
 * One thread at a time.
 *
 * Starting one starts no thread here, so the caller may go on to fork() children that do not exec. A thread
 * could hold a lock at that moment, such as a sanitizer's for malloc, and the child would wait for ever. */
#pragma once

#include "common/base/error.h"

typedef struct {
    GPid pid;
    char *address;
    GPid copier; /* the process that copies its standard error to ours */
} PsDaemon;

/* Returns once psd listens. `flags` end with NULL. The program is $PSD, or the one beside ours, or on the
 * PATH. */
PsStatus daemon_start(PsDaemon *daemon, const char *const *flags, PsError *error);
/* Whether the --help of the psd that daemon_start() runs lists this flag, such as "--threads". */
bool daemon_has_flag(const char *flag);
/* Whether it is not running. Its wait status stays for daemon_stop(). */
bool daemon_has_ended(const PsDaemon *daemon);
/* It reaches a running psd also if that has been stopped. */
void daemon_signal(const PsDaemon *daemon, int signal);
/* Sends the signal, unless that is 0, and waits. Returns the wait status; 0 if it was not running. */
int daemon_stop(PsDaemon *daemon, int signal);

/* The path of the program with this name that lies beside ours, or else just the name, for the PATH. */
char *find_program(const char *name);

/* A GSpawnChildSetupFunc: the child takes signals again, and is killed when its parent dies. */
void child_prepare(void *unused);
