#include "server/store/initializer.h"

#include <math.h>

typedef struct PsInitializerKind {
    PsForm form;
    /* Makes one value from 64 random bits; NULL if every element is the first setting. */
    double (*draw)(const double *settings, uint64_t bits);
    double reach; /* draws stay within so many times the second setting */
} PsInitializerKind;

/* In (0, 1). */
static double unit(uint32_t bits)
{
    return (bits + 0.5) * 0x1p-32;
}

/* libm's log and sin differ between versions, so these use the four basic operations alone. Both are good to
 * about 1e-10, far beyond float32. */
static double logarithm(double x)
{
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    int exponent = (int)(bits >> 52) - 1023;
    bits -= (uint64_t)exponent << 52;
    memcpy(&x, &bits, sizeof x);
    /* Now x is in [1, 2), and ln(x / sqrt 2) = 2 atanh t with |t| < 0.172. */
    double t = (x - G_SQRT2) / (x + G_SQRT2), u = t * t;
    double series =
        1 + u * (1. / 3 + u * (1. / 5 + u * (1. / 7 + u * (1. / 9 + u * (1. / 11 + u * (1. / 13))))));
    return (exponent + 0.5) * G_LN2 + 2 * t * series;
}

/* For |x| <= pi / 2. */
static double sine(double x)
{
    double u = x * x, series = 1;
#pragma GCC unroll 7
    for (int k = 15; k > 1; k -= 2)
        series = 1 - u * (1.0 / (k * (k - 1))) * series;
    return x * series;
}

static double draw_uniform(const double *settings, uint64_t bits)
{
    return settings[0] + (settings[1] - settings[0]) * unit((uint32_t)bits);
}

/* Box and Muller's transform. The sine of half a turn has the same distribution as that of a whole one. */
static double draw_normal(const double *settings, uint64_t bits)
{
    double radius = sqrt(fabs(2 * logarithm(unit((uint32_t)bits))));
    return settings[0] + settings[1] * (radius * sine(G_PI * (unit((uint32_t)(bits >> 32)) - 0.5)));
}

static const PsInitializerKind zeros = {{"zeros"}};
static const PsInitializerKind constant = {{"constant", {{"val", 0, RANGE_ANY}}}};
static const PsInitializerKind uniform = {{"uniform", {{"a", 0, RANGE_ANY}, {"b", 1, RANGE_ANY}}},
                                          draw_uniform};
static const PsInitializerKind normal = {
    {"normal", {{"mean", 0, RANGE_ANY}, {"std", 1, RANGE_NOT_NEGATIVE}}}, draw_normal, 7};

static const PsForm *const forms[] = {&zeros.form, &constant.form, &uniform.form, &normal.form, NULL};

static bool fits(PsDtype dtype, double value)
{
    double element = 0;
    dtype_store_float(dtype, &element, value);
    return isfinite(dtype_load_float(dtype, &element));
}

static PsStatus check(const PsInitializer *initializer, PsError *error)
{
    const PsDtypeInfo *dtype = &dtypes[initializer->dtype];
    double first = initializer->settings[0], second = initializer->settings[1];
    if (initializer->kind == &uniform && first > second)
        return error_set(error, PS_INVALID, "uniform: a must not be above b");
    double largest = MAX(fabs(first) + initializer->kind->reach * second, fabs(second));
    if (!dtype->integer && !fits(initializer->dtype, largest))
        return error_set(error, PS_INVALID, "%s: its values would not fit %s", initializer->kind->form.name,
                         dtype->name);
    if (dtype->integer && initializer->kind->draw)
        return error_set(error, PS_INVALID, "%s values start as zeros or a constant", dtype->name);
    if (dtype->integer &&
        (first != rint(first) || first < (double)dtype->min || first >= (double)dtype->max + 1))
        return error_set(error, PS_INVALID, "constant: %s is no %s", text_of_double(first).text, dtype->name);
    return PS_OK;
}

PsStatus initializer_init(PsInitializer *initializer, PsDefinition *definition, PsError *error)
{
    const PsForm *form = NULL;
    *initializer = (PsInitializer){
        .key = hash_mix(hash_name(definition->name) + definition->seed * GOLDEN_GAMMA),
        .dtype = definition->dtype,
    };
    TRY(spec_parse("initializer", forms, *definition->init ? definition->init : "zeros", &form,
                   initializer->settings, error));
    initializer->kind = (const PsInitializerKind *)form;
    spec_format(form, initializer->settings, definition->init);
    return check(initializer, error);
}

void initializer_fill(const PsInitializer *initializer, int64_t id, void *values, size_t count)
{
    PsDtype dtype = initializer->dtype;
    size_t size = dtypes[dtype].size;
    if (initializer->kind == &zeros) {
        memset(values, 0, count * size);
        return;
    }
    uint64_t stream = initializer_stream(initializer, id);
    for (size_t i = 0; i < count; i++) {
        double value = initializer->settings[0];
        if (initializer->kind->draw)
            value = initializer->kind->draw(initializer->settings, hash_mix(stream + (i + 1) * GOLDEN_GAMMA));
        if (dtype == PS_FLOAT32)
            ((float *)values)[i] = (float)value;
        else if (dtypes[dtype].integer)
            dtype_store_integer(dtype, (uint8_t *)values + i * size, (int64_t)value);
        else
            dtype_store_float(dtype, (uint8_t *)values + i * size, value);
    }
}
