// Scalar functions with ONNX's meaning. A kernel gets only the paragraphs that it uses, so each
// paragraph holds one function, after those that it calls.
// Drivers may assume that no NaN or infinity occurs, so both are found by their bits.

bool rf_isnan(float x) { return (floatBitsToInt(x) & 0x7fffffff) > 0x7f800000; }

bool rf_isinf(float x) { return (floatBitsToInt(x) & 0x7fffffff) == 0x7f800000; }

float rf_nan() { return intBitsToFloat(0x7fc00000); }

float rf_inf() { return intBitsToFloat(0x7f800000); }

float rf_copysign(float magnitude, float x) {
    return uintBitsToFloat((floatBitsToUint(magnitude) & 0x7fffffffu) | (floatBitsToUint(x) & 0x80000000u));
}

bool rf_ordered(float a, float b) { return max(floatBitsToInt(a) & 0x7fffffff, floatBitsToInt(b) & 0x7fffffff) <= 0x7f800000; }

bool rf_both(bool a, bool b) { return a && b; }

bool rf_either(bool a, bool b) { return a || b; }

bool rf_eq(float a, float b) { return rf_both(rf_ordered(a, b), a == b); }

bool rf_lt(float a, float b) { return rf_both(rf_ordered(a, b), a < b); }

bool rf_le(float a, float b) { return rf_both(rf_ordered(a, b), a <= b); }

float rf_max(float a, float b) { return mix(b, a, rf_either(a > b, rf_isnan(a))); }

float rf_min(float a, float b) { return mix(b, a, rf_either(a < b, rf_isnan(a))); }

float rf_sign(float x) { return mix(sign(x), x, rf_isnan(x)); }

// A product in which one factor is a literal zero. Some drivers fold that to 0 even for NaN and infinity.
float rf_times_zero(float a, float b) {
    int x = floatBitsToInt(a), y = floatBitsToInt(b);
    return intBitsToFloat(((x | y) & 0x7fffffff) >= 0x7f800000 ? 0x7fc00000 : (x ^ y) & int(0x80000000));
}

// Rounds to the nearest float16, ties to even. packHalf2x16 may round either way.
float rf_half(float x) {
    int bits = floatBitsToInt(x) & 0x7fffffff;
    float normal = intBitsToFloat((bits + 0xfff + ((bits >> 13) & 1)) & ~0x1fff);
    float subnormal = roundEven(abs(x) * 16777216.0) * (1.0 / 16777216.0);
    float magnitude = mix(mix(normal, subnormal, bits < 0x38800000), rf_inf(), bits >= 0x477ff000);
    return mix(rf_copysign(magnitude, x), x, bits > 0x7f800000);
}

// packHalf2x16 of exact values. Without float16 in hardware, it may let an infinity or a NaN spill into other bits.
uint rf_pack_halves(vec2 x) {
    uvec2 bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
    uvec2 is_odd = uvec2(greaterThanEqual(size, uvec2(0x7f800000u)));
    uvec2 odd = is_odd * (bits >> 16 & 0x8000u | 0x7c00u | uvec2(greaterThan(size, uvec2(0x7f800000u))) << 9);
    return packHalf2x16(uintBitsToFloat(bits & (is_odd - 1u))) | odd.x | odd.y << 16;
}

bool rf_past_half(float x) { return (floatBitsToUint(x) & 0x7fffffffu) - 0x477ff000u < 0x7f800000u - 0x477ff000u; }

int rf_pairs(int a, int b, int sums) {
    return int(packFloat2x16(fma(unpackFloat2x16(uint(a)), unpackFloat2x16(uint(b)), unpackFloat2x16(uint(sums)))));
}

// Vulkan allows this an error of 2.5 ULP. GPUs multiply by a reciprocal, which makes 41 / 41 less than 1.
float rf_rough_quotient(float a, float b) { return a / b; }

// The correctly rounded quotient, by long division of the mantissas in two digits. Floats only estimate each
// digit, from below. The remainders are integers, so they need no fused multiply-add (which Vulkan does not
// promise), cannot underflow, and survive any rewriting of float arithmetic. They are small, so that products
// may wrap. What depends on b alone comes first, for a driver to share.
float rf_divide(float a, float b) {
    uint y = floatBitsToUint(b), y_power = y & 0x7f800000u, divisor = (y & 0x7fffffu) | 0x800000u;
    float inverse = rf_rough_quotient(0.999999, float(int(divisor)));
    float shrink = mix(1.0, 0.25, y_power >= 0x7e800000u); // or the reciprocal could be flushed to zero
    uint x = floatBitsToUint(a), x_power = x & 0x7f800000u, dividend = (x & 0x7fffffu) | 0x800000u;
    uint below = uint(dividend < divisor);
    dividend <<= below;
    uint high = uint(int(float(int(dividend)) * (inverse * 8388608.0)));
    uint rest = (dividend << 23) - high * divisor;
    uint low = uint(int(float(int(rest)) * inverse));
    uint mantissa = high + low + uint(rest - low * divisor > divisor >> 1);
    uint power = x_power - (y_power - 0x3f000000u) - (below << 23);
    // Zeros, subnormals, infinities and NaN, as operands or as the result, are left to the device.
    uint worst = max(max(x_power - 0x800000u, y_power - 0x800000u), power);
    float exact = uintBitsToFloat((power + mantissa) | ((x ^ y) & 0x80000000u));
    return mix(rf_rough_quotient(a * shrink, b * shrink), exact, worst < 0x7f000000u);
}

float rf_sqrt(float x) { return mix(mix(sqrt(x), rf_nan(), x < 0.0), x, floatBitsToInt(x) >= 0x7f800000); }

float rf_exp(float x) { return mix(mix(exp(x), 0.0, x < -103.0), abs(x) * rf_inf(), rf_either(x > 88.72283, rf_isnan(x))); }

// log is only good to 2^-21 absolute near 1, where the series of 2 atanh((x - 1) / (x + 1)) takes over.
float rf_log_near_one(float f) {
    float s = f / (2.0 + f), z = s * s;
    return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z * (1.0 / 9.0)))));
}

float rf_log(float x) {
    float y = mix(log(x), rf_log_near_one(x - 1.0), abs(x - 1.0) < 0.3);
    y = mix(mix(y, -rf_inf(), x == 0.0), rf_nan(), x < 0.0);
    return mix(y, x, rf_either(rf_isnan(x), floatBitsToInt(x) == 0x7f800000));
}

float rf_log1p(float x) { return mix(rf_log(1.0 + x), rf_log_near_one(x), abs(x) < 0.3); }

float rf_expm1(float x) {
    float series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0))))));
    return mix(rf_exp(x) - 1.0, series, abs(x) < 0.25);
}

float rf_sigmoid(float x) { return mix(mix(1.0 / (1.0 + exp(clamp(-x, -87.0, 87.0))), 0.0, x < -87.0), x, rf_isnan(x)); }

float rf_tanh(float x) {
    float z = x * x;
    float series = x * (1.0 + z * (-1.0 / 3.0 + z * (2.0 / 15.0 + z * (-17.0 / 315.0 + z * (62.0 / 2835.0)))));
    float large = rf_copysign(1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0), x);
    return mix(large, series, rf_either(z < 0.09, rf_isnan(x)));
}

// Abramowitz and Stegun's approximation 7.1.26 (absolute error 1.5e-7), and the Taylor series near zero.
float rf_erf(float x) {
    float a = min(abs(x), 9.0), z = x * x, t = 1.0 / (1.0 + 0.3275911 * a);
    float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    float series = 1.128379167 * x * (1.0 + z * (-1.0 / 3.0 + z * (0.1 + z * (-1.0 / 42.0 + z * (1.0 / 216.0)))));
    return mix(rf_copysign(1.0 - tail * exp(-a * a), x), series, rf_either(z < 0.16, rf_isnan(x)));
}

// The top 32 bits of the fraction of |x| / (pi / 2), then 32 more, from an integer product with the bits
// of 2 / pi: exact at any size of x. Returns the angle left over, and the number of quarter turns.
float rf_quarter_turns(float x, out int turns) {
    const uint bits[8] = uint[8](0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0u);
    uint word = floatBitsToUint(x) & 0x7fffffffu;
    int first = clamp(int(word >> 23) - 120, 0, 134), at = first >> 5, shift = first & 31;
    uint digits[3];
    digits[0] = (bits[at] << shift) | ((bits[at + 1] >> 1) >> (31 - shift));
    digits[1] = (bits[at + 1] << shift) | ((bits[at + 2] >> 1) >> (31 - shift));
    digits[2] = (bits[at + 2] << shift) | ((bits[at + 3] >> 1) >> (31 - shift));
    uint mantissa = (word & 0x7fffffu) | 0x800000u, high, low, carried, unused, carry;
    umulExtended(mantissa, digits[1], high, low);
    umulExtended(mantissa, digits[2], carried, unused);
    low = uaddCarry(low, carried, carry);
    high += mantissa * digits[0] + carry;
    bool small = abs(x) < 0.785;
    turns = small ? 0 : int((high + 0x20000000u) >> 30);
    float fraction = float(int((high << 2) | (low >> 30))) + float(low << 2) * (1.0 / 4294967296.0);
    return mix(fraction * (1.5707963268 / 4294967296.0), abs(x), small);
}

// GLSL's own sin and cos are specified only within ±pi, and only to 2^-11.
float rf_turned_sin(float x, int extra) {
    int turns;
    float r = rf_quarter_turns(x, turns), z = r * r;
    float sine = r * (1.0 + z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0)))));
    float cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0))));
    float y = mix(sine, cosine, ((turns + extra) & 1) != 0);
    return mix(mix(y, -y, ((turns + extra) & 2) != 0), rf_nan(), rf_either(rf_isnan(x), rf_isinf(x)));
}

float rf_sin(float x) { return rf_turned_sin(x, floatBitsToInt(x) < 0 ? 2 : 0); }

float rf_cos(float x) { return rf_turned_sin(x, 1); }

// GLSL's own atan may be 4096 ULP out. Two identities bring the argument under tan(pi / 8) for the series.
float rf_atan(float x) {
    float a = min(abs(x), 1e30);
    bool large = a > 2.4142135, middle = a > 0.41421356;
    float t = mix(mix(a, a - 1.0, middle), -1.0, large) / mix(mix(1.0, a + 1.0, middle), a, large), z = t * t;
    float tail = 1.0 / 9.0 + z * (-1.0 / 11.0 + z * (1.0 / 13.0 + z * (-1.0 / 15.0)));
    float series = t * (1.0 + z * (-1.0 / 3.0 + z * (0.2 + z * (-1.0 / 7.0 + z * tail))));
    return mix(rf_copysign(series + mix(mix(0.0, 0.7853981634, middle), 1.5707963268, large), x), x, rf_isnan(x));
}

float rf_asin(float x) { return 2.0 * rf_atan(x / (1.0 + rf_sqrt((1.0 - x) * (1.0 + x)))); }

float rf_acos(float x) { return mix(2.0 * rf_atan(rf_sqrt((1.0 - x) / (1.0 + x))), 3.1415926536, x == -1.0); }

float rf_cosh(float x) {
    float half_exp = rf_exp(abs(x) - 0.6931471806);
    return half_exp + 0.25 / min(half_exp, 1e30);
}

float rf_sinh(float x) {
    float e = rf_expm1(min(abs(x), 12.0));
    return mix(rf_copysign(mix(0.5 * (e + e / (e + 1.0)), rf_cosh(x), abs(x) > 12.0), x), x, rf_isnan(x));
}

float rf_asinh(float x) {
    float a = abs(x);
    return rf_copysign(mix(rf_log1p(a + a * a / (1.0 + rf_sqrt(1.0 + a * a))), rf_log(a) + 0.6931471806, a > 1e4), x);
}

float rf_acosh(float x) {
    float t = x - 1.0;
    return mix(mix(rf_log1p(t + rf_sqrt(t * (x + 1.0))), rf_log(x) + 0.6931471806, x > 1e4), rf_nan(), x < 1.0);
}

float rf_atanh(float x) { return 0.5 * (rf_log1p(x) - rf_log1p(-x)); }

// pow is undefined for a negative base. Small whole exponents are multiplied out, which keeps 3^2 at 9.
float rf_pow(float a, float b) {
    bool whole = floor(b) == b, odd = rf_both(whole, floor(b * 0.5) != b * 0.5);
    int n = int(min(abs(b), 31.0));
    float a2 = a * a, a4 = a2 * a2, a8 = a4 * a4;
    float product = mix(1.0, abs(a), (n & 1) != 0) * mix(1.0, a2, (n & 2) != 0) * mix(1.0, a4, (n & 4) != 0)
        * mix(1.0, a8, (n & 8) != 0) * mix(1.0, a8 * a8, (n & 16) != 0);
    float y = mix(rf_exp(b * rf_log(abs(a))), product, rf_both(whole, rf_both(b > 0.0, b < 32.0)));
    y = mix(y, 1.0, rf_both(rf_eq(abs(a), 1.0), !rf_isnan(b)));
    y = mix(mix(y, rf_copysign(y, a), odd), rf_nan(), rf_both(a < 0.0, rf_both(!whole, !rf_isinf(a))));
    return mix(y, 1.0, rf_either(rf_eq(b, 0.0), rf_eq(a, 1.0)));
}

// The exact remainder of two normal floats, by long division of their mantissas, 8 bits at a time.
float rf_fmod(float a, float b) {
    uint x = floatBitsToUint(a) & 0x7fffffffu, y = floatBitsToUint(b) & 0x7fffffffu;
    uint divisor = (y & 0x7fffffu) | 0x800000u, rest = ((x & 0x7fffffu) | 0x800000u) % divisor;
    int gap = int(x >> 23) - int(y >> 23);
#define RF_STEP(n) rest = (rest << clamp(gap - 8 * (n), 0, 8)) % divisor;
#define RF_STEPS(n) RF_STEP(n) RF_STEP(n + 1) RF_STEP(n + 2) RF_STEP(n + 3)
    RF_STEPS(0) RF_STEPS(4) RF_STEPS(8) RF_STEPS(12) RF_STEPS(16) RF_STEPS(20) RF_STEPS(24) RF_STEPS(28)
    precise float scaled = float(rest) * (1.0 / 8388608.0) * uintBitsToFloat(y & 0x7f800000u);
    bool undefined = rf_either(x >= 0x7f800000u, rf_either(y > 0x7f800000u, y == 0u));
    return mix(mix(rf_copysign(scaled, a), a, x < y), rf_nan(), undefined);
}

float rf_mod(float a, float b) {
    float r = rf_fmod(a, b);
    return mix(mix(r, r + b, (r < 0.0) != (b < 0.0)), rf_copysign(0.0, b), rf_eq(r, 0.0));
}

// Integer division and % are undefined for negative operands, so they are done on magnitudes.
int rf_idiv(int a, int b) {
    int quotient = int(uint(abs(a)) / max(uint(abs(b)), 1u));
    return (a ^ b) < 0 ? -quotient : quotient;
}

int rf_irem(int a, int b) { return a - rf_idiv(a, b) * b; }

int rf_imod(int a, int b) {
    int r = rf_irem(a, b);
    return r + (rf_both(r != 0, (r ^ b) < 0) ? b : 0);
}

int rf_ipow(int a, int b) {
    int y = 1, square = a;
#define RF_BIT(n) y *= (b >> (n) & 1) != 0 ? square : 1; square *= square;
#define RF_BITS(n) RF_BIT(n) RF_BIT(n + 1) RF_BIT(n + 2) RF_BIT(n + 3)
    RF_BITS(0) RF_BITS(4) RF_BITS(8) RF_BITS(12) RF_BITS(16) RF_BITS(20) RF_BITS(24) RF_BITS(28)
    return rf_both(b < 0, abs(a) != 1) ? 0 : y;
}

int rf_shl(int a, int b) { return uint(b) < 32u ? a << (b & 31) : 0; }

int rf_shr(int a, int b) { return a >> min(uint(b), 31u); }

// OpSDot on packed words, which GLSL reaches only as an intrinsic. Format 0 is four 8-bit integers.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int rf_dot(int a, int b, spirv_literal int format);
