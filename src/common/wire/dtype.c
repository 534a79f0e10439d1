#include "common/wire/dtype.h"

#include <math.h>

const PsDtypeInfo dtypes[N_DTYPES] = {
    [PS_FLOAT32] = {"float32", "F32", 4, false, 0, 0},
    [PS_FLOAT64] = {"float64", "F64", 8, false, 0, 0},
    [PS_FLOAT16] = {"float16", "F16", 2, false, 0, 0},
    [PS_BFLOAT16] = {"bfloat16", "BF16", 2, false, 0, 0},
    [PS_INT64] = {"int64", "I64", 8, true, INT64_MIN, INT64_MAX},
    [PS_INT32] = {"int32", "I32", 4, true, INT32_MIN, INT32_MAX},
    [PS_INT16] = {"int16", "I16", 2, true, INT16_MIN, INT16_MAX},
    [PS_INT8] = {"int8", "I8", 1, true, INT8_MIN, INT8_MAX},
    [PS_UINT8] = {"uint8", "U8", 1, true, 0, UINT8_MAX},
    [PS_BOOL] = {"bool", "BOOL", 1, true, 0, 1},
};

PsDtype dtype_named(const char *name)
{
    PsDtype dtype = 0;
    while (dtype < N_DTYPES && !g_str_equal(dtypes[dtype].name, name))
        dtype++;
    return dtype;
}

/* The two 16-bit floats differ only in where the exponent ends. */
static int fraction_bits(PsDtype dtype)
{
    return dtype == PS_FLOAT16 ? 10 : 7;
}

static double half_to_double(uint16_t bits, int n_fraction)
{
    int top = 0x7fff >> n_fraction, bias = top / 2, one = 1 << n_fraction;
    int exponent = (bits & 0x7fff) >> n_fraction, fraction = bits & (one - 1);
    double size = exponent == top
                      ? (fraction ? NAN : INFINITY)
                      : ldexp(exponent ? one + fraction : fraction, MAX(exponent, 1) - bias - n_fraction);
    return bits & 0x8000 ? -size : size;
}

static uint16_t half_from_double(double value, int n_fraction)
{
    int top = 0x7fff >> n_fraction, bias = top / 2, infinity = top << n_fraction;
    int sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value))
        return (uint16_t)(sign | infinity | (isnan(value) ? 1 << (n_fraction - 1) : 0));
    int exponent = value == 0 ? 1 - bias : MAX(ilogb(value), 1 - bias);
    /* The leading one, and a carry from rounding, run into the exponent's bits. */
    int bits = ((exponent + bias - 1) << n_fraction) + (int)rint(ldexp(fabs(value), n_fraction - exponent));
    return (uint16_t)(sign | MIN(bits, infinity));
}

typedef union {
    double wide;
    float single;
    uint16_t half;
} PsFloatBits;

double dtype_load_float(PsDtype dtype, const void *element)
{
    PsFloatBits bits = {0};
    memcpy(&bits, element, dtypes[dtype].size);
    if (dtypes[dtype].size == 2)
        return half_to_double(bits.half, fraction_bits(dtype));
    return dtype == PS_FLOAT32 ? bits.single : bits.wide;
}

void dtype_store_float(PsDtype dtype, void *element, double value)
{
    PsFloatBits bits = {.wide = value};
    if (dtype == PS_FLOAT32)
        bits.single = (float)value;
    else if (dtypes[dtype].size == 2)
        bits.half = half_from_double(value, fraction_bits(dtype));
    memcpy(element, &bits, dtypes[dtype].size);
}

int64_t dtype_load_integer(PsDtype dtype, const void *element)
{
    size_t size = dtypes[dtype].size;
    int64_t value = dtypes[dtype].min < 0 && ((const uint8_t *)element)[size - 1] & 0x80 ? -1 : 0;
    memcpy(&value, element, size);
    return value;
}

void dtype_store_integer(PsDtype dtype, void *element, int64_t value)
{
    memcpy(element, &value, dtypes[dtype].size);
}
