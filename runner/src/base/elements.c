#include "base/elements.h"

#include <math.h>

// clang-format off
static const rf_type TYPES[] = {
    {"float16", 'f', 2}, {"float32", 'f', 4}, {"float64", 'f', 8}, {"bool", 'b', 1},
    {"int8", 'i', 1}, {"int16", 'i', 2}, {"int32", 'i', 4}, {"int64", 'i', 8},
    {"uint8", 'u', 1}, {"uint16", 'u', 2}, {"uint32", 'u', 4}, {"uint64", 'u', 8},
    {"bfloat16", 'V', 2}, {"float8_e4m3fn", 'V', 1}, {"float8_e4m3fnuz", 'V', 1}, {"float8_e5m2", 'V', 1},
    {"float8_e5m2fnuz", 'V', 1}, {"float8_e8m0fnu", 'V', 1}, {"float4_e2m1fn", 'V', 1},
    {"int4", 'V', 1}, {"uint4", 'V', 1}, {"int2", 'V', 1}, {"uint2", 'V', 1},
};
// clang-format on

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7C00, HALF_NAN = 0x7E00, HALF_ONE_STEPS = 0x400 };

const rf_type *rf_type_named(const char *name) {
    for (size_t i = 0; i < RF_COUNT(TYPES); i++)
        if (rf_same(TYPES[i].name, name))
            return &TYPES[i];
    return NULL;
}

const rf_type *rf_type_of(char kind, unsigned bytes) {
    for (size_t i = 0; i < RF_COUNT(TYPES); i++)
        if (TYPES[i].kind == kind && TYPES[i].bytes == bytes)
            return &TYPES[i];
    return NULL;
}

bool rf_convertible(const rf_type *a, const rf_type *b) {
    return a == b || (a->kind != 'V' && b->kind != 'V' && (a->kind == 'f') == (b->kind == 'f'));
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

// One element. The host is little-endian, so a narrow integer is the start of a wide one.
typedef union {
    uint64_t bits;
    float single;
    double wide;
} element;

// Each size has a case of its own, in which the compiler makes the copy one instruction.
static inline void copy(void *target, const void *source, unsigned bytes) {
    if (bytes == 1)
        memcpy(target, source, 1);
    else if (bytes == 2)
        memcpy(target, source, 2);
    else if (bytes == 4)
        memcpy(target, source, 4);
    else
        memcpy(target, source, 8);
}

static inline double float_value(unsigned bytes, element value) {
    return bytes == 8 ? value.wide : bytes == 4 ? value.single : half_value((unsigned)value.bits);
}

static bool convert_floats(unsigned to, uint8_t *target, unsigned from, const uint8_t *source, size_t count,
                           double *misfit) {
    bool fit = true;
    for (size_t i = 0; i < count; i++) {
        element given = {0}, made = {0};
        copy(&given, source + i * from, from);
        const double value = float_value(from, given);
        if (to == 8)
            made.wide = value;
        else if (to == 4)
            made.single = (float)value;
        else
            made.bits = half_bits(value);
        copy(target + i * to, &made, to);
        if (to < from && fabs(float_value(to, made)) == HUGE_VAL && fabs(value) != HUGE_VAL)
            fit = false, *misfit = value;
    }
    return fit;
}

static bool convert_integers(rf_type to, uint8_t *target, rf_type from, const uint8_t *source, size_t count,
                             double *misfit) {
    const uint64_t sign = from.kind == 'i' ? UINT64_C(1) << (8 * from.bytes - 1) : 0;
    const uint64_t largest = UINT64_MAX >> (64 - 8 * to.bytes + (to.kind == 'i'));
    bool fit = true;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        copy(&bits, source + i * from.bytes, from.bytes);
        bits = from.kind == 'b' || to.kind == 'b' ? bits != 0 : (bits ^ sign) - sign;
        copy(target + i * to.bytes, &bits, to.bytes);
        const bool negative = sign && bits >> 63;
        if (negative ? to.kind != 'i' || ~bits > largest : bits > largest)
            fit = false, *misfit = negative ? -(double)(0 - bits) : (double)bits;
    }
    return fit;
}

bool rf_convert(const rf_type *to, void *target, const rf_type *from, const void *source, size_t count,
                double *misfit) {
    if (to == from) {
        memcpy(target, source, count * to->bytes);
        return true;
    }
    return to->kind == 'f' ? convert_floats(to->bytes, target, from->bytes, source, count, misfit)
                           : convert_integers(*to, target, *from, source, count, misfit);
}
