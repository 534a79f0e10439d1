/* The vectorised loops: every instruction set that this processor has gives the scalar loop's bits. */
#include <math.h>

#include "common/base/copy.h"
#include "server/store/optimizers/optimizer.h"
#include "support/harness.h"

enum {
    STRIDE = 203, /* odd, so that the planes are not aligned */
    N_FLOATS = (1 + MAX_STATES) * STRIDE,
};

/* Between them they have every layout of every kind. */
static const char *const optimizers[] = {
    "add",
    "sgd(lr=0.1, weight_decay=0.01)",
    "sgd(lr=0.1, momentum=0.9, dampening=0.1)",
    "sgd(lr=0.1, momentum=0.9, nesterov=true)",
    "adagrad(lr_decay=0.1, initial_accumulator_value=0.1, weight_decay=0.01)",
    "rowwise_adagrad(initial_accumulator_value=0.1, weight_decay=0.01)",
    "rmsprop",
    "rmsprop(momentum=0.9)",
    "rmsprop(centered=true, eps=0)",
    "rmsprop(momentum=0.9, centered=true, weight_decay=0.01)",
    "adam(weight_decay=0.01)",
    "adam(amsgrad=true, beta2=0.5)",
    "adamw",
    "ftrl(l1=0.5, l2=0.1)",
    "ftrl(beta=0)",
};

/* Mostly ordinary, but also zeros, subnormals and numbers whose square overflows. */
static float draw(GRand *random)
{
    static const float corners[] = {0, -0.0f, 1e-42f, -1e-20f, 1e20f, FLT_MAX, -FLT_MAX};
    int corner = g_rand_int_range(random, 0, 8 * G_N_ELEMENTS(corners));
    return corner < (int)G_N_ELEMENTS(corners) ? corners[corner] : (float)g_rand_double_range(random, -2, 2);
}

static bool same_bits(const float *a, const float *b, size_t count)
{
    return memcmp((const void *)a, (const void *)b, count * sizeof(float)) == 0;
}

/* Returns how many elements the kernel left as they were. */
static size_t train(const PsOptimizer *optimizer, PsIsa isa, size_t count, float planes[N_FLOATS])
{
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)count);
    for (size_t i = 0; i < N_FLOATS; i++)
        planes[i] = i < STRIDE ? draw(random) : 0;
    PsUpdater updater;
    updater_init(&updater, optimizer);
    updater.kernel = optimizer->kind->kernels[isa];
    for (uint32_t n_updates = 0; n_updates < 8;) {
        float gradient[STRIDE];
        for (size_t i = 0; i < STRIDE; i++)
            gradient[i] = draw(random);
        updater_apply(&updater, &n_updates, planes, STRIDE, gradient, count);
    }
    return updater.n_overflows;
}

TEST(every_instruction_set_gives_the_scalar_kernels_bits_and_nothing_infinite)
{
    for (size_t i = 0; i < G_N_ELEMENTS(optimizers); i++) {
        PsOptimizer optimizer;
        PsError error;
        CHECK_INT(optimizer_parse(&optimizer, optimizers[i], &error), PS_OK);
        size_t n_overflows = 0;
        for (size_t count = 0; count <= STRIDE; count += count < 70 ? 1 : 19) {
            float expected[N_FLOATS], actual[N_FLOATS];
            size_t n_left = train(&optimizer, ISA_SCALAR, count, expected);
            for (PsIsa isa = ISA_BASE; isa <= isa_best(); isa++)
                if (train(&optimizer, isa, count, actual) != n_left || !same_bits(actual, expected, N_FLOATS))
                    FAIL("%s differs on instruction set %d for %zu elements", optimizers[i], isa, count);
            for (size_t at = 0; at < N_FLOATS; at++)
                if (!isfinite(expected[at]) || (at >= STRIDE && at % STRIDE >= count && expected[at] != 0))
                    FAIL("%s wrote %g at %zu for %zu elements", optimizers[i], expected[at], at, count);
            n_overflows += n_left;
        }
        CHECK(n_overflows > 0);
    }
}

TEST(rowwise_adagrad_sums_its_squares_in_one_order_on_every_instruction_set)
{
    PsOptimizer optimizer;
    PsError error;
    CHECK_INT(optimizer_parse(&optimizer, "rowwise_adagrad(weight_decay=0.1)", &error), PS_OK);
    PsRates rates = optimizer.kind->prepare(optimizer.settings, 1);
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    for (size_t width = 1; width < STRIDE; width++) {
        float rows[N_ISAS][STRIDE] = {0}, gradient[STRIDE];
        for (size_t i = 0; i < width; i++) {
            gradient[i] = (float)g_rand_double_range(random, -2, 2);
            for (PsIsa isa = ISA_SCALAR; isa < N_ISAS; isa++)
                rows[isa][i] = 1 / (float)(i + 1);
        }
        for (PsIsa isa = ISA_SCALAR; isa <= isa_best(); isa++) {
            CHECK_INT(
                optimizer.kind->kernels[isa](optimizer.layout, &rates, rows[isa], width, gradient, width), 0);
            CHECK(rows[isa][width] > 0 && same_bits(rows[isa], rows[ISA_SCALAR], STRIDE));
        }
    }
}

TEST(adding_and_scaling_round_after_each_operation)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t count = 0; count < 100; count++) {
        float sum[100], values[100], expected[100];
        for (size_t i = 0; i < 100; i++) {
            sum[i] = (float)g_rand_double(random);
            values[i] = (float)g_rand_double(random);
            volatile float product = 0.3f * values[i], total = sum[i] + product, scaled = total * 0.7f;
            expected[i] = i < count ? scaled / 3 : sum[i];
        }
        vector_add(sum, values, 0.3f, count);
        vector_scale(sum, 0.7f, 3, count);
        CHECK(same_bits(sum, expected, 100));
    }
}

TEST(a_fault_is_found_at_every_position_and_no_finite_number_is_one)
{
    const float faults[] = {NAN, -NAN, INFINITY, -INFINITY}, finite[] = {FLT_MAX, -FLT_MAX, 1e-45f, -0.0f};
    float values[100];
    for (size_t at = 0; at < 100; at++) {
        for (size_t i = 0; i < 100; i++)
            values[i] = finite[i % 4];
        values[at] = faults[at / 4 % 4];
        CHECK_INT(vector_find_fault(values, 100), at);
        CHECK_INT(vector_find_fault(values, at), at);
    }
}

/* Any bits that are finite; `draw` gives too few exponents. */
static float draw_finite(GRand *random)
{
    uint32_t bits = g_rand_int(random);
    bits ^= (bits & 0x7f800000) == 0x7f800000 ? 0x40000000 : 0;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TEST(every_instruction_set_adds_and_scales_to_the_scalar_loops_bits)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (size_t count = 0; count < STRIDE; count++) {
        float values[STRIDE], sums[N_ISAS][STRIDE];
        for (size_t i = 0; i < STRIDE; i++) {
            values[i] = i % 2 ? draw(random) : draw_finite(random);
            sums[ISA_SCALAR][i] = sums[ISA_BASE][i] = sums[ISA_AVX2][i] = sums[ISA_AVX512][i] = draw(random);
        }
        for (PsIsa isa = ISA_SCALAR; isa <= isa_best(); isa++) {
            vector_kernels(isa).add(sums[isa] + 1, values, 0.3f, count);
            vector_kernels(isa).scale(sums[isa] + 1, 0.7f, 3, count);
            if (!same_bits(sums[isa], sums[ISA_SCALAR], STRIDE))
                FAIL("instruction set %d differs for %zu elements", isa, count);
        }
    }
    CHECK(isa_best() >= ISA_BASE);
}

TEST(every_instruction_set_sees_a_fault_at_every_position_and_none_past_the_end)
{
    const float faults[] = {NAN, -NAN, INFINITY, -INFINITY};
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (size_t at = 0; at < STRIDE; at++) {
        float values[STRIDE];
        for (size_t i = 0; i < STRIDE; i++)
            values[i] = i == at ? faults[at % 4] : draw_finite(random);
        for (PsIsa isa = ISA_SCALAR; isa <= isa_best(); isa++) {
            CHECK(vector_kernels(isa).has_fault(values, STRIDE));
            CHECK(vector_kernels(isa).has_fault(values, at + 1));
            CHECK(!vector_kernels(isa).has_fault(values, at));
        }
    }
}

TEST(adding_a_pair_gives_the_bits_of_scaling_the_first_and_adding_the_second)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    float first[STRIDE], second[STRIDE], expected[STRIDE], sums[STRIDE];
    for (size_t i = 0; i < STRIDE; i++) {
        first[i] = draw_finite(random);
        second[i] = draw_finite(random);
        volatile float scaled = first[i] * 0.3f, added = 0.7f * second[i]; /* each is rounded */
        expected[i] = scaled + added;
    }
    for (PsIsa isa = ISA_SCALAR; isa <= isa_best(); isa++) {
        vector_kernels(isa).add_pair(sums, first, 0.3f, second, 0.7f, STRIDE);
        CHECK(same_bits(sums, expected, STRIDE));
    }
}

TEST(adding_rows_of_any_width_rounds_each_term_in_turn)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    const uint32_t to[] = {1, 0, 1, 1}, from[] = {2, 2, 0, 1};
    const float weights[] = {0.3f, -1, 0.7f, 1e-3f};
    float rows[3 * 40], expected[2 * 40 + 1], sums[2 * 40 + 1];
    for (size_t width = 1; width <= 40; width++) {
        for (size_t i = 0; i < 3 * width; i++)
            rows[i] = (float)g_rand_double_range(random, -1, 1);
        memset(expected, 0, sizeof expected);
        for (size_t i = 0; i < G_N_ELEMENTS(to) * width; i++) {
            volatile float term = weights[i / width] * rows[from[i / width] * width + i % width];
            expected[to[i / width] * width + i % width] += term;
        }
        for (PsIsa isa = ISA_SCALAR; isa <= isa_best(); isa++) {
            memset(sums, 0, sizeof sums);
            vector_kernels(isa).add_rows(sums, rows,
                                         (PsRowTerms){to, from, weights, G_N_ELEMENTS(to), width});
            CHECK(same_bits(sums, expected, G_N_ELEMENTS(sums)));
        }
    }
}

TEST(a_fault_among_many_values_is_found_and_copied_as_zero_wherever_it_lies)
{
    enum {
        COUNT = 2 * 4096 + 1500
    };
    static float values[COUNT], out[COUNT + 2];
    for (size_t at = 0; at <= COUNT; at += at < COUNT - 101 ? 101 : 1) {
        for (size_t i = 0; i < COUNT; i++)
            values[i] = i == at ? (at % 2 ? NAN : -INFINITY) : (float)i + 1;
        CHECK_INT(vector_find_fault(values, COUNT), at);
        for (int isa = ISA_SCALAR; isa <= (int)isa_best() + 1; isa++) {
            memset(out, 0xff, sizeof out);
            bool are_finite = isa > (int)isa_best() ? copy_finite_uncached(out + 1, values, COUNT)
                                                    : vector_kernels(isa).copy_finite(out + 1, values, COUNT);
            CHECK(are_finite == (at == COUNT) && isnan(out[0]) && isnan(out[COUNT + 1]));
            for (size_t i = 0; i < COUNT; i++)
                if (out[i + 1] != (i == at ? 0 : (float)i + 1))
                    FAIL("with a fault at %zu, way %d copies element %zu as %g", at, isa, i, out[i + 1]);
        }
    }
}

/* Of the two bfloat16 around a float32, the nearer one, found by measuring; in a tie, the even one. Infinity
 * stands where 2^128 would. */
static uint16_t nearest_even(uint32_t bits)
{
    uint16_t below = (uint16_t)(bits >> 16);
    int exponent = below >> 7 & 0xff;
    if (exponent == 0xff)
        return bits & 0x7fffff ? below | 0x40 : below; /* a NaN becomes a quiet one */
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    double spacing = ldexp(1, MAX(exponent, 1) - 127 - 7), past = fmod(fabs((double)value), spacing);
    return below + (past > spacing / 2 || (past == spacing / 2 && below % 2));
}

TEST(every_instruction_set_narrows_to_the_nearest_even_bfloat16_and_widens_exactly)
{
    enum {
        COUNT = 1 << 16
    };
    static const uint32_t tails[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
    static uint16_t narrow[COUNT];
    static float values[COUNT], wide[COUNT];
    for (size_t tail = 0; tail < G_N_ELEMENTS(tails); tail++) {
        for (uint32_t i = 0; i < COUNT; i++)
            memcpy(&values[i], &(uint32_t){i << 16 | tails[tail]}, sizeof(float));
        for (PsIsa isa = ISA_SCALAR; isa <= isa_best(); isa++) {
            /* In pieces of every length, so that the loops' remainders run too. */
            for (size_t first = 0, count = 0; first < COUNT; first += count) {
                count = MIN(count + 1, COUNT - first);
                vector_kernels(isa).narrow(narrow + first, values + first, count);
                vector_kernels(isa).widen(wide + first, narrow + first, count);
            }
            for (uint32_t i = 0; i < COUNT; i++) {
                uint32_t bits = i << 16 | tails[tail], expected = nearest_even(bits);
                if (narrow[i] != expected || (uint32_t)float_bits(wide[i]) != expected << 16)
                    FAIL("instruction set %d makes %04x of %08x, not %04x", isa, narrow[i], bits, expected);
            }
            memset(narrow, 0xee, sizeof narrow);
            memset(wide, 0xee, sizeof wide);
        }
    }
    CHECK_INT(nearest_even(0x3f808000), 0x3f80); /* 1 + 2^-8 */
    CHECK_INT(nearest_even(0x3f818000), 0x3f82); /* 1 + 3 * 2^-8 */
}

static void check_copy(void (*copy)(void *out, const void *bytes, size_t size), size_t least, size_t stride)
{
    size_t room = least + KIB;
    g_autofree uint8_t *bytes = g_malloc(room), *out = g_malloc(room), *expected = g_malloc(room);
    for (size_t i = 0; i < room; i++)
        bytes[i] = (uint8_t)(1 + i % 251);
    for (size_t offset = 0; offset < 64; offset++) {
        for (size_t size = least; size <= least + 128; size += stride) {
            memset(out, 0, room);
            memset(expected, 0, room);
            copy(out + offset, bytes + size % 61, size);
            memcpy(expected + offset, bytes + size % 61, size);
            CHECK(memcmp(out, expected, room) == 0);
        }
    }
}

TEST(a_large_copy_moves_its_bytes_and_no_others_at_every_alignment)
{
    check_copy(copy_values, 2 * KIB, 1);
    check_copy(copy_values, 128 * KIB - 32, 31);
    check_copy(copy_uncached, 0, 1);
    check_copy(copy_uncached, 8 * KIB, 31);
}

TEST(adam_still_works_when_its_step_count_is_at_its_limit)
{
    PsOptimizer optimizer;
    PsError error;
    CHECK_INT(optimizer_parse(&optimizer, "adam(lr=1, beta1=0.5, beta2=0.75, eps=0)", &error), PS_OK);
    PsUpdater updater;
    updater_init(&updater, &optimizer);
    uint32_t n_updates = UINT32_MAX;
    float planes[3] = {0};
    updater_apply(&updater, &n_updates, planes, 1, &(float){4}, 1);
    CHECK_INT(n_updates, UINT32_MAX);
    CHECK_NEAR(planes[0], -(0.5 * 4) / sqrt(0.25 * 16), 0);
}

TEST(settings_are_spelled_so_that_they_read_back_exactly)
{
    const char *digits = "1.2345678901234567e-300";
    g_autofree char *longest =
        g_strdup_printf("adagrad(lr=%s, lr_decay=%s, weight_decay=%s, initial_accumulator_value=%s, eps=%s)",
                        digits, digits, digits, digits, "0.30000000000000004");
    PsOptimizer first, second;
    PsError error;
    char text[MAX_SPEC + 1];
    CHECK_INT(optimizer_parse(&first, longest, &error), PS_OK);
    optimizer_format(&first, text);
    CHECK_INT(optimizer_parse(&second, text, &error), PS_OK);
    for (size_t i = 0; i < 5; i++)
        CHECK_NEAR(second.settings[i], i < 4 ? 1.2345678901234567e-300 : 0.1 + 0.2, 0);
}
