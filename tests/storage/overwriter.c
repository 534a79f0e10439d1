/* overwriter ELEMENTS ROWS: a trainer that takes a step for each line of its input, and prints the step once
 * it has checked every value. A step adds 1 to the dense variable "w" and to ROWS rows of the table "t", and
 * makes one more row. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>

#define WIDTH 64

static void check(PsStatus status)
{
    if (status == PS_OK)
        return;
    printf("%s %s\n", ps_status_name(status), ps_error_message());
    exit(1);
}

static void check_values(const float *values, size_t count, int step)
{
    for (size_t i = 0; i < count; i++) {
        if (values[i] != (float)step) {
            printf("value %zu is %g after step %d\n", i, values[i], step);
            exit(1);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    size_t n_elements = strtoul(argv[1], NULL, 10), n_rows = strtoul(argv[2], NULL, 10);
    size_t n_values = n_elements + (n_rows + 1) * WIDTH;
    float *ones = calloc(n_values, sizeof *ones), *values = calloc(n_values, sizeof *values);
    int64_t *ids = calloc(n_rows + 1, sizeof *ids);
    if (!ones || !values || !ids)
        abort();
    for (size_t i = 0; i < n_values; i++)
        ones[i] = 1;
    for (size_t i = 0; i < n_rows; i++)
        ids[i] = (int64_t)i;

    PsClient *client = NULL;
    PsVariable *dense = NULL, *table = NULL;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    check(ps_connect(NULL, &client));
    check(ps_declare_dense(client, "w", (int64_t[]){(int64_t)n_elements}, 1, &spec, &dense));
    check(ps_declare_table(client, "t", WIDTH, &spec, &table));
    char line[8];
    for (int step = 1; fgets(line, sizeof line, stdin); step++) {
        ids[n_rows] = -step;
        check(ps_send(dense, ones, n_elements, NULL));
        check(ps_send_rows(table, ids, n_rows + 1, ones, NULL));
        check(ps_step(client, NULL));
        check(ps_get(dense, values, n_elements, NULL));
        check(ps_prefetch(table, ids, n_rows, values + n_elements, NULL));
        check(ps_wait(client));
        check_values(values, n_values - WIDTH, step);
        printf("%d\n", step);
        fflush(stdout);
    }
    check(ps_complete(client));
    ps_close(client);
    free(ones);
    free(values);
    free(ids);
    return 0;
}
