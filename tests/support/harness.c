#include "support/harness.h"

#include <CUnit/Basic.h>
#include <math.h>

static struct {
    const char *name;
    void (*run)(void);
} tests[256];
static size_t n_tests;

void harness_add(const char *name, void (*test)(void))
{
    g_assert(n_tests < G_N_ELEMENTS(tests));
    tests[n_tests].name = name;
    tests[n_tests++].run = test;
}

void harness_pass(void)
{
    CU_PASS("");
}

void harness_fail(const char *file, int line, const char *format, ...)
{
    static char message[4096];
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    CU_assertImplementation(CU_FALSE, (unsigned)line, message, file, "", CU_TRUE);
    abort(); /* not reached from within a test */
}

void harness_check_int(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
    if (actual != expected)
        harness_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
    harness_pass();
}

void harness_check_near(const char *file, int line, const char *what, double actual, double expected,
                        double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance))
        harness_fail(file, line, "%s is %.9g, not %.9g", what, actual, expected);
    harness_pass();
}

void harness_check_contains(const char *file, int line, const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        harness_fail(file, line, "\"%s\" lacks \"%s\"", text ?: "(null)", part);
    harness_pass();
}

void harness_check_status(const char *file, int line, const char *what, PsStatus actual, PsStatus expected,
                          const char *words)
{
    const char *message = actual == PS_OK || actual == PS_PENDING ? "" : ps_error_message();
    if (actual != expected)
        harness_fail(file, line, "%s gave %s (%s), not %s", what, ps_status_name(actual), message,
                     ps_status_name(expected));
    harness_check_contains(file, line, message, words);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    CU_initialize_registry();
    CU_pSuite suite = CU_add_suite(argv[0], NULL, NULL);
    for (size_t i = 0; i < n_tests; i++)
        if (argc < 2 || strstr(tests[i].name, argv[1]))
            CU_add_test(suite, tests[i].name, tests[i].run);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    CU_basic_run_tests();
    bool passed = CU_get_number_of_tests_run() > 0 && CU_get_number_of_failures() == 0;
    CU_cleanup_registry();
    return !passed;
}
