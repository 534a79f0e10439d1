/* A thin layer over CUnit, with its main(). A test program runs all its tests, or those whose names contain
 * its argument. Assertions belong to the main thread. */
#pragma once

#include <stdio.h>

#include "common/base/base.h"

/* Defines a test, whose name states a behaviour. */
#define TEST(name)                                                 \
    static void name(void);                                        \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        harness_add(#name, name);                                  \
    }                                                              \
    static void name(void)

/* How often to repeat a trial: `n` times in the slow suite, which sets ALL_REPEATS, and else a fifth of that.
 */
#define REPEATS(n) (g_getenv("ALL_REPEATS") ? (n) : ((n) + 4) / 5)

/* Each of these ends the test if it fails. */
#define CHECK(condition) \
    ((condition) ? (void)harness_pass() : harness_fail(__FILE__, __LINE__, "%s", #condition))
#define FAIL(...) harness_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK_INT(actual, expected) harness_check_int(__FILE__, __LINE__, #actual, actual, expected)
/* Within `tolerance`, which may be 0. */
#define CHECK_NEAR(actual, expected, tolerance) \
    harness_check_near(__FILE__, __LINE__, #actual, actual, expected, tolerance)
#define CHECK_CONTAINS(text, part) harness_check_contains(__FILE__, __LINE__, text, part)

/* For functions of psclient.h. */
#define CHECK_OK(call) CHECK_FAILS(call, PS_OK, "")
#define CHECK_FAILS(call, status, words) harness_check_status(__FILE__, __LINE__, #call, call, status, words)

void harness_add(const char *name, void (*test)(void));
void harness_pass(void);
G_NORETURN void harness_fail(const char *file, int line, const char *format, ...) G_GNUC_PRINTF(3, 4);
void harness_check_int(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void harness_check_near(const char *file, int line, const char *what, double actual, double expected,
                        double tolerance);
void harness_check_contains(const char *file, int line, const char *text, const char *part);
void harness_check_status(const char *file, int line, const char *what, PsStatus actual, PsStatus expected,
                          const char *words);
