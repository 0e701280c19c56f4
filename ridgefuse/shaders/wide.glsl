// int64 and float64 as pairs of words, the low one first, so that every device has them and all agree.
// The paragraphs are chosen as those of math.glsl are, whose functions these may call.

uvec2 rf_i64_where(bool condition, uvec2 a, uvec2 b) { return mix(b, a, bvec2(condition)); }

uvec2 rf_i64_from_int(int a) { return uvec2(a, a >> 31); }

uvec2 rf_i64_add(uvec2 a, uvec2 b) { return uvec2(a.x + b.x, a.y + b.y + uint(a.x + b.x < a.x)); }

uvec2 rf_i64_sub(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }

uvec2 rf_i64_neg(uvec2 a) { return rf_i64_sub(uvec2(0), a); }

// Negated where the top bit of `sign` is set.
uvec2 rf_i64_signed(uvec2 a, uint sign) { return rf_i64_where(int(sign) < 0, rf_i64_neg(a), a); }

uvec2 rf_i64_abs(uvec2 a) { return rf_i64_signed(a, a.y); }

uvec2 rf_i64_product(uint a, uint b) {
    uvec2 product;
    umulExtended(a, b, product.y, product.x);
    return product;
}

uvec2 rf_i64_mul(uvec2 a, uvec2 b) { return rf_i64_product(a.x, b.x) + uvec2(0, a.x * b.y + a.y * b.x); }

bool rf_i64_eq(uvec2 a, uvec2 b) { return a == b; }

bool rf_i64_to_bool(uvec2 a) { return (a.x | a.y) != 0u; }

bool rf_i64_below(uvec2 a, uvec2 b) { return mix(a.y < b.y, a.x < b.x, a.y == b.y); }

bool rf_i64_lt(uvec2 a, uvec2 b) { return mix(int(a.y) < int(b.y), a.x < b.x, a.y == b.y); }

bool rf_i64_le(uvec2 a, uvec2 b) { return !rf_i64_lt(b, a); }

uvec2 rf_i64_max(uvec2 a, uvec2 b) { return rf_i64_where(rf_i64_lt(a, b), b, a); }

uvec2 rf_i64_min(uvec2 a, uvec2 b) { return rf_i64_where(rf_i64_lt(a, b), a, b); }

uvec2 rf_i64_sign(uvec2 a) { return rf_i64_from_int(int(a.y) >> 31 | int(rf_i64_to_bool(a))); }

uvec2 rf_i64_and(uvec2 a, uvec2 b) { return a & b; }

uvec2 rf_i64_or(uvec2 a, uvec2 b) { return a | b; }

uvec2 rf_i64_xor(uvec2 a, uvec2 b) { return a ^ b; }

uvec2 rf_i64_not(uvec2 a) { return ~a; }

// This shift and the next are by 0 to 63, and bring in zeros.
uvec2 rf_i64_left(uvec2 a, int n) {
    uvec2 near = uvec2(a.x << (n & 31), a.y << (n & 31) | a.x >> 1 >> (~n & 31));
    return rf_i64_where(n >= 32, uvec2(0, near.x), near);
}

uvec2 rf_i64_right(uvec2 a, int n) {
    uvec2 near = uvec2(a.x >> (n & 31) | a.y << 1 << (~n & 31), a.y >> (n & 31));
    return rf_i64_where(n >= 32, uvec2(near.y, 0), near);
}

uvec2 rf_i64_shl(uvec2 a, uvec2 b) {
    return rf_i64_where(rf_i64_below(b, uvec2(64, 0)), rf_i64_left(a, int(b.x)), uvec2(0));
}

uvec2 rf_i64_shr(uvec2 a, uvec2 b) {
    uvec2 sign = uvec2(int(a.y) >> 31);
    return rf_i64_right(a ^ sign, mix(63, int(b.x), rf_i64_below(b, uvec2(64, 0)))) ^ sign;
}

uvec2 rf_i64_ushr(uvec2 a, uvec2 b) { return rf_i64_right(a, int(b.x)); }

// A shift by any count, whose lowest bit is set if a set bit was lost: all that rounding needs to know.
uvec2 rf_i64_sticky(uvec2 a, int n) {
    uvec2 kept = rf_i64_right(a, clamp(n, 0, 63));
    return kept | uvec2(rf_i64_left(kept, clamp(n, 0, 63)) != a, 0);
}

// A shift by 2 or more, to the nearest, ties to even.
uvec2 rf_i64_nearest(uvec2 a, int n) {
    uvec2 quarters = rf_i64_sticky(a, n - 2);
    return rf_i64_right(rf_i64_add(quarters, uvec2(1u + (quarters.x >> 2 & 1u), 0)), 2);
}

// The shift that would set the top bit.
int rf_i64_zeros(uvec2 a) { return mix(31 - findMSB(a.y), 63 - findMSB(a.x | 1u), a.y == 0u); }

float rf_i64_rough(uvec2 a) { return float(a.y) * 4294967296.0 + float(a.x); }

uvec2 rf_i64_truncated(float size) {
    precise float high = floor(size * (1.0 / 4294967296.0)), low = size - high * 4294967296.0;
    return uvec2(low, high);
}

float rf_i64_to_float(uvec2 a) {
    uvec2 size = rf_i64_abs(a);
    int n = max(33 - rf_i64_zeros(size), 0); // 31 bits stay, since some drivers round a larger uint twice
    return float(int(rf_i64_sticky(size, n).x)) * uintBitsToFloat(uint(127 + n) << 23 | a.y & 0x80000000u);
}

// What int64 cannot hold becomes its least value, as on x86.
uvec2 rf_i64_from_float(float x) {
    uint bits = floatBitsToUint(x);
    uvec2 value = rf_i64_signed(rf_i64_truncated(abs(x)), bits);
    return rf_i64_where((bits & 0x7fffffffu) < 0x5f000000u, value, uvec2(0, 0x80000000u));
}

// A step of long division, which brings down `n` zeros. A float estimates the digit from below, to 18 bits.
// The rest is small, so the products may wrap.
void rf_i64_digit(inout uvec2 quotient, inout uvec2 rest, uvec2 divisor, int n) {
    uvec2 digit = rf_i64_truncated(rf_i64_rough(rest) * (0.999998 / rf_i64_rough(divisor)) * float(1 << n));
    rest = rf_i64_sub(rf_i64_left(rest, n), rf_i64_mul(digit, divisor));
    quotient = rf_i64_add(rf_i64_left(quotient, n), digit);
}

// The end of a long division whose rest is below some thousands of divisors.
void rf_i64_settle(inout uvec2 quotient, inout uvec2 rest, uvec2 divisor) {
    rf_i64_digit(quotient, rest, divisor, 0);
    bool more = !rf_i64_below(rest, divisor);
    rest = rf_i64_where(more, rf_i64_sub(rest, divisor), rest);
    quotient = rf_i64_add(quotient, uvec2(more, 0));
}

uvec2 rf_i64_udiv(uvec2 rest, uvec2 b) {
    uvec2 quotient = uvec2(0), divisor = b | uvec2(!rf_i64_to_bool(b), 0);
    rf_i64_digit(quotient, rest, divisor, 0);
    rf_i64_digit(quotient, rest, divisor, 0);
    rf_i64_digit(quotient, rest, divisor, 0);
    rf_i64_settle(quotient, rest, divisor);
    return quotient;
}

uvec2 rf_i64_div(uvec2 a, uvec2 b) { return rf_i64_signed(rf_i64_udiv(rf_i64_abs(a), rf_i64_abs(b)), a.y ^ b.y); }

uvec2 rf_i64_fmod(uvec2 a, uvec2 b) { return rf_i64_sub(a, rf_i64_mul(rf_i64_div(a, b), b)); }

uvec2 rf_i64_mod(uvec2 a, uvec2 b) {
    uvec2 rest = rf_i64_fmod(a, b);
    return rf_i64_where(rf_both(rf_i64_to_bool(rest), int(rest.y ^ b.y) < 0), rf_i64_add(rest, b), rest);
}

// Only 0, 1 and -1 have a 64th power that fits, so of a larger exponent only the parity counts.
uvec2 rf_i64_pow(uvec2 a, uvec2 b) {
    uint n = mix(b.x | 62u, b.x, rf_i64_below(b, uvec2(64, 0)));
    uvec2 y = uvec2(1, 0), square = a;
#define RF_WIDE_BIT(bit) y = rf_i64_where((n & bit) != 0u, rf_i64_mul(y, square), y); square = rf_i64_mul(square, square);
    RF_WIDE_BIT(1u) RF_WIDE_BIT(2u) RF_WIDE_BIT(4u) RF_WIDE_BIT(8u) RF_WIDE_BIT(16u) RF_WIDE_BIT(32u)
    return rf_i64_where(rf_both(int(b.y) < 0, rf_i64_abs(a) != uvec2(1, 0)), uvec2(0), y);
}

// A float64 is its sign, times its digits, times two to its power. Results are those of IEEE 754.
uvec2 rf_f64_where(bool condition, uvec2 a, uvec2 b) { return rf_i64_where(condition, a, b); }

uvec2 rf_f64_abs(uvec2 a) { return uvec2(a.x, a.y & 0x7fffffffu); }

uvec2 rf_f64_neg(uvec2 a) { return uvec2(a.x, a.y ^ 0x80000000u); }

uvec2 rf_f64_signed(uvec2 size, uint sign) { return uvec2(size.x, size.y | sign & 0x80000000u); }

uvec2 rf_f64_inf() { return uvec2(0, 0x7ff00000u); }

uvec2 rf_f64_nan() { return uvec2(0, 0x7ff80000u); }

bool rf_f64_isnan(uvec2 a) { return rf_i64_below(rf_f64_inf(), rf_f64_abs(a)); }

bool rf_f64_isinf(uvec2 a) { return rf_f64_abs(a) == rf_f64_inf(); }

bool rf_f64_finite(uvec2 a) { return rf_f64_abs(a).y < 0x7ff00000u; }

bool rf_f64_to_bool(uvec2 a) { return rf_i64_to_bool(rf_f64_abs(a)); }

uvec2 rf_f64_digits(uvec2 a) { return uvec2(a.x, a.y & 0xfffffu | min(a.y & 0x7ff00000u, 0x100000u)); }

int rf_f64_power(uvec2 a) { return max(int(a.y >> 20 & 0x7ffu), 1) - 1075; }

// The digits with `spare` zeros above them, those of a subnormal too.
uvec2 rf_f64_aligned(uvec2 a, int spare, out int power) {
    int n = rf_i64_zeros(rf_f64_digits(a)) - spare;
    power = rf_f64_power(a) - n;
    return rf_i64_left(rf_f64_digits(a), n);
}

uvec2 rf_f64_rounded(uvec2 digits, int power, uint sign) {
    int n = rf_i64_zeros(digits), exponent = power - n + 1086;
    uvec2 size = rf_i64_nearest(rf_i64_left(digits, n), 11 + max(1 - exponent, 0));
    size.y += uint(max(exponent - 1, 0)) << 20;
    size = rf_i64_where(exponent > 2046, rf_f64_inf(), size);
    return rf_f64_signed(rf_i64_where(rf_i64_to_bool(digits), size, uvec2(0)), sign);
}

uvec2 rf_f64_from_i64(uvec2 a) { return rf_f64_rounded(rf_i64_abs(a), 0, a.y); }

uvec2 rf_f64_from_int(int a) { return rf_f64_from_i64(rf_i64_from_int(a)); }

uvec2 rf_f64_from_float(float x) {
    uint bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
    int n = max(23 - findMSB(size), 0), bias = mix(896 - n, 1792, size >= 0x7f800000u);
    size <<= n;
    return rf_f64_signed(uvec2(size << 29, mix((size >> 3) + (uint(bias) << 20), 0u, size == 0u)), bits);
}

float rf_f64_to_float(uvec2 a) {
    int exponent = rf_f64_power(a) + 179;
    uint size = rf_i64_nearest(rf_f64_digits(a), 29 + max(1 - exponent, 0)).x + (uint(max(exponent - 1, 0)) << 23);
    size = mix(mix(size, 0x7f800000u, exponent > 254), 0x7fc00000u, rf_f64_isnan(a));
    return uintBitsToFloat(size | a.y & 0x80000000u);
}

uvec2 rf_i64_from_f64(uvec2 a) {
    int power = rf_f64_power(a);
    uvec2 size = rf_i64_right(rf_i64_left(rf_f64_digits(a), 10), clamp(10 - power, 0, 63));
    return rf_i64_where(power > 10, uvec2(0, 0x80000000u), rf_i64_signed(size, a.y));
}

bool rf_f64_ordered(uvec2 a, uvec2 b) { return !rf_either(rf_f64_isnan(a), rf_f64_isnan(b)); }

// An int64 that is in the same order. Both zeros have one.
uvec2 rf_f64_key(uvec2 a) { return rf_i64_signed(rf_f64_abs(a), a.y); }

bool rf_f64_eq(uvec2 a, uvec2 b) { return rf_both(rf_f64_ordered(a, b), rf_f64_key(a) == rf_f64_key(b)); }

bool rf_f64_lt(uvec2 a, uvec2 b) { return rf_both(rf_f64_ordered(a, b), rf_i64_lt(rf_f64_key(a), rf_f64_key(b))); }

bool rf_f64_le(uvec2 a, uvec2 b) { return rf_both(rf_f64_ordered(a, b), rf_i64_le(rf_f64_key(a), rf_f64_key(b))); }

uvec2 rf_f64_max(uvec2 a, uvec2 b) { return rf_i64_where(rf_either(rf_f64_lt(b, a), rf_f64_isnan(a)), a, b); }

uvec2 rf_f64_min(uvec2 a, uvec2 b) { return rf_i64_where(rf_either(rf_f64_lt(a, b), rf_f64_isnan(a)), a, b); }

uvec2 rf_f64_sign(uvec2 a) {
    uvec2 unit = rf_i64_where(rf_f64_to_bool(a), rf_f64_signed(uvec2(0, 0x3ff00000u), a.y), uvec2(0));
    return rf_i64_where(rf_f64_isnan(a), a, unit);
}

uvec2 rf_f64_add(uvec2 a, uvec2 b) {
    bool turned = rf_i64_below(rf_f64_abs(a), rf_f64_abs(b));
    uvec2 large = rf_i64_where(turned, b, a), small = rf_i64_where(turned, a, b);
    int power = rf_f64_power(large);
    uvec2 term = rf_i64_sticky(rf_i64_left(rf_f64_digits(small), 10), power - rf_f64_power(small));
    uvec2 total = rf_i64_add(rf_i64_left(rf_f64_digits(large), 10), rf_i64_signed(term, a.y ^ b.y));
    uvec2 sum = rf_f64_rounded(total, power - 10, mix(a.y & b.y, large.y, rf_i64_to_bool(total)));
    return rf_i64_where(rf_f64_finite(large), sum, rf_i64_where(a == rf_f64_neg(b), rf_f64_nan(), large));
}

uvec2 rf_f64_sub(uvec2 a, uvec2 b) { return rf_f64_add(a, rf_f64_neg(b)); }

uvec2 rf_f64_mul(uvec2 a, uvec2 b) {
    int p, q;
    uvec2 x = rf_f64_aligned(a, 1, p), y = rf_f64_aligned(b, 1, q), low = rf_i64_product(x.x, y.x);
    uvec2 middle = rf_i64_add(rf_i64_add(rf_i64_product(x.x, y.y), rf_i64_product(x.y, y.x)), uvec2(low.y, 0));
    uvec2 high = rf_i64_add(rf_i64_product(x.y, y.y), uvec2(middle.y, 0)) | uvec2((low.x | middle.x) != 0u, 0);
    bool infinite = rf_both(rf_f64_ordered(a, b), rf_both(rf_f64_to_bool(a), rf_f64_to_bool(b)));
    uvec2 special = rf_i64_where(infinite, rf_f64_signed(rf_f64_inf(), a.y ^ b.y), rf_f64_nan());
    return rf_i64_where(rf_both(rf_f64_finite(a), rf_f64_finite(b)), rf_f64_rounded(high, p + q + 64, a.y ^ b.y), special);
}

uvec2 rf_f64_div(uvec2 a, uvec2 b) {
    int p, q;
    uvec2 rest = rf_f64_aligned(a, 11, p), divisor = rf_f64_aligned(b, 11, q) | uvec2(0, 0x100000u), quotient = uvec2(0);
    rf_i64_digit(quotient, rest, divisor, 19);
    rf_i64_digit(quotient, rest, divisor, 19);
    rf_i64_digit(quotient, rest, divisor, 19);
    rf_i64_settle(quotient, rest, divisor);
    uvec2 size = rf_f64_rounded(quotient | uvec2(rf_i64_to_bool(rest), 0), p - q - 57, 0u);
    bool large = rf_either(rf_f64_isinf(a), !rf_f64_to_bool(b)), small = rf_either(rf_f64_isinf(b), !rf_f64_to_bool(a));
    size = rf_i64_where(large, rf_f64_inf(), rf_i64_where(small, uvec2(0), size));
    bool undefined = rf_either(rf_both(large, small), !rf_f64_ordered(a, b));
    return rf_i64_where(undefined, rf_f64_nan(), rf_f64_signed(size, a.y ^ b.y));
}

// The quotient must be below 2^63.
uvec2 rf_f64_fmod(uvec2 a, uvec2 b) {
    int p, q;
    uvec2 rest = rf_f64_aligned(a, 11, p), divisor = rf_f64_aligned(b, 11, q) | uvec2(0, 0x100000u), unused = uvec2(0);
    rf_i64_digit(unused, rest, divisor, clamp(p - q, 0, 16));
    rf_i64_digit(unused, rest, divisor, clamp(p - q - 16, 0, 16));
    rf_i64_digit(unused, rest, divisor, clamp(p - q - 32, 0, 16));
    rf_i64_digit(unused, rest, divisor, clamp(p - q - 48, 0, 16));
    rf_i64_settle(unused, rest, divisor);
    bool defined = rf_both(rf_f64_finite(a), rf_both(rf_f64_to_bool(b), !rf_f64_isnan(b)));
    uvec2 value = rf_i64_where(rf_i64_below(rf_f64_abs(a), rf_f64_abs(b)), a, rf_f64_rounded(rest, q, a.y));
    return rf_i64_where(defined, value, rf_f64_nan());
}

uvec2 rf_f64_mod(uvec2 a, uvec2 b) {
    uvec2 rest = rf_f64_fmod(a, b), turned = rf_i64_where(int(rest.y ^ b.y) < 0, rf_f64_add(rest, b), rest);
    return rf_i64_where(rf_f64_to_bool(rest), turned, rf_f64_signed(uvec2(0), b.y));
}

// `n` more bits of a root that is near `rough`, as in long division.
void rf_f64_root_digit(inout uvec2 root, inout uvec2 rest, inout float rough, int n) {
    uvec2 digit = rf_i64_truncated(rf_i64_rough(rest) * (0.499999 / rough) * float(1 << n));
    uvec2 before = rf_i64_left(root, n);
    root = rf_i64_add(before, digit);
    rest = rf_i64_sub(rf_i64_left(rest, 2 * n), rf_i64_mul(digit, rf_i64_add(before, root)));
    rough *= float(1 << n);
}

uvec2 rf_f64_sqrt(uvec2 a) {
    int p;
    uvec2 digits = rf_f64_aligned(a, 11, p);
    digits = rf_i64_left(digits, p & 1);
    float rough = sqrt(rf_i64_rough(digits));
    uvec2 root = uvec2(rough * 0.999998, 0), rest = rf_i64_sub(digits, rf_i64_product(root.x, root.x));
    rf_f64_root_digit(root, rest, rough, 9);
    rf_f64_root_digit(root, rest, rough, 16);
    rf_f64_root_digit(root, rest, rough, 4);
    uvec2 gap = rf_i64_left(root, 1) | uvec2(1, 0);
    bool more = !rf_i64_below(rest, gap), inexact = rest != rf_i64_where(more, gap, uvec2(0));
    root = rf_f64_rounded(rf_i64_add(root, uvec2(more, 0)) | uvec2(inexact, 0), (p >> 1) - 29, 0u);
    root = rf_i64_where(int(a.y) < 0, rf_f64_nan(), rf_i64_where(rf_f64_finite(a), root, a));
    return rf_i64_where(rf_f64_to_bool(a), root, a);
}

// The whole number below the size in quarters plus `bias`, with a's sign.
uvec2 rf_f64_whole(uvec2 a, uint bias, uint odd_bias) {
    uvec2 quarters = rf_i64_sticky(rf_i64_left(rf_f64_digits(a), 2), -rf_f64_power(a));
    uvec2 size = rf_i64_right(rf_i64_add(quarters, uvec2(bias + (quarters.x >> 2 & odd_bias), 0)), 2);
    return rf_i64_where(rf_f64_power(a) >= 0, a, rf_f64_rounded(size, 0, a.y));
}

uvec2 rf_f64_floor(uvec2 a) { return rf_f64_whole(a, 3u * (a.y >> 31), 0u); }

uvec2 rf_f64_ceil(uvec2 a) { return rf_f64_whole(a, 3u * (~a.y >> 31), 0u); }

uvec2 rf_f64_round(uvec2 a) { return rf_f64_whole(a, 1u, 1u); }
