// Converts between arrays' elements and the device's 32-bit words, with nothing lost silently.
#include <math.h>
#include <string.h>

#include "program.h"

static const dtype DTYPES[] = {
    {"float16", 'f', 2}, {"float32", 'f', 4}, {"float64", 'f', 8}, {"int8", 'i', 1},
    {"int16", 'i', 2},   {"int32", 'i', 4},   {"int64", 'i', 8},   {"uint8", 'u', 1},
    {"uint16", 'u', 2},  {"uint32", 'u', 4},  {"uint64", 'u', 8},  {"bool", 'b', 1},
};

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7C00, HALF_NAN = 0x7E00, HALF_ONE_STEPS = 0x400 };

const dtype *dtype_named(const char *name) {
    for (size_t i = 0; i < RF_COUNT(DTYPES); i++)
        if (!strcmp(DTYPES[i].name, name))
            return &DTYPES[i];
    return NULL;
}

const dtype *dtype_of(char kind, unsigned bytes) {
    for (size_t i = 0; i < RF_COUNT(DTYPES); i++)
        if (DTYPES[i].kind == kind && DTYPES[i].bytes == bytes)
            return &DTYPES[i];
    return NULL;
}

bool same_kind(const dtype *a, const dtype *b) {
    return a->kind == b->kind || (strchr("iu", a->kind) && strchr("iu", b->kind));
}

static double half_value(unsigned bits) {
    unsigned size_bits = bits % HALF_SIGN, exponent = size_bits / HALF_ONE_STEPS,
             steps = bits % HALF_ONE_STEPS;
    double size = exponent ? ldexp(HALF_ONE_STEPS + steps, (int)exponent - 25) : ldexp(steps, -24);
    if (size_bits >= HALF_INFINITY)
        size = steps ? NAN : INFINITY;
    return bits & HALF_SIGN ? -size : size;
}

// Rounds to the nearest float16, and a tie to the even one.
static unsigned half_bits(double value) {
    unsigned sign = signbit((float)value) ? HALF_SIGN : 0;
    double size = fabs(value);
    if (!(size < 65520)) // halfway from the largest float16 to the next power of two
        return sign | (isnan((float)value) ? HALF_NAN : HALF_INFINITY);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    // The steps include the leading one, which completes the exponent's field, as does a carry.
    return sign |
           ((unsigned)(exponent + 14) * HALF_ONE_STEPS + (unsigned)nearbyint(ldexp(size, 10 - exponent)));
}

static float float_value(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

double element_value(const dtype *type, uint64_t bits) {
    if (type->kind == 'b')
        return bits != 0;
    if (type->kind == 'f' && type->bytes == 8) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (type->kind == 'f')
        return type->bytes == 4 ? float_value((uint32_t)bits) : half_value((unsigned)bits);
    uint64_t sign = UINT64_C(1) << (8 * type->bytes - 1);
    return type->kind == 'i' && bits & sign ? -(double)(sign - (bits - sign)) : (double)bits;
}

bool to_word(const dtype *type, double value, uint32_t *word) {
    if (type->kind == 'f') {
        float rounded = (float)(type->bytes == 2 ? half_value(half_bits(value)) : value);
        memcpy(word, &rounded, sizeof *word);
        return !isinf(rounded) || fabs(value) == HUGE_VAL;
    }
    double values = ldexp(1, 8 * (int)rf_min(type->bytes, 4)), lowest = type->kind == 'i' ? -values / 2 : 0;
    if (value < lowest || value >= lowest + values)
        return false;
    *word = (uint32_t)(int64_t)value;
    return true;
}

uint64_t from_word(const dtype *type, uint32_t word) {
    if (type->kind == 'f')
        return type->bytes == 2 ? half_bits(float_value(word)) : word;
    if (type->kind == 'b')
        return word != 0;
    return word >> 31 ? word | ~(uint64_t)UINT32_MAX : word;
}
