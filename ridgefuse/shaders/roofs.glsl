// The roof microbenchmarks. The line before this file defines one of the names below, with SIZE and TRIPS.
// Every operand comes from `data`, so that no driver can fold the work away, and every result depends on
// each trip, so that none can stop early unnoticed.

#if defined(FP16)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#elif defined(INT8)
#extension GL_EXT_spirv_intrinsics : require
#elif defined(MATRIX)
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

layout(local_size_x = SIZE) in;
#if defined(TEXELS)
layout(binding = 0) uniform samplerBuffer texels;
#define DATA(i) texelFetch(texels, int(i))
#else
layout(binding = 0) readonly buffer Data { vec4 data[]; };  // all ones
#define DATA(i) data[i]
#endif
layout(binding = 1) writeonly buffer Results { float results[]; };

#define FOUR(x) x x x x
#define SIXTEEN(x) FOUR(FOUR(x))
#define WORKGROUP (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)

// Every invocation must take part in its workgroup's result, or its work could be skipped.
void report(float value, float expected) {
    if (value != expected || gl_LocalInvocationID.x == 0u) results[WORKGROUP] = value;
}

#if defined(FP32) || defined(FP16)
#if defined(FP16)
#define VECTOR f16vec4
#else
#define VECTOR vec4
#endif
// Sixteen independent chains, each 16 multiply-adds a trip.
void main() {
    uint i = gl_LocalInvocationID.x;
    VECTOR a = VECTOR(DATA(i + 4u).x), b = VECTOR(DATA(i + 4u).y);
    VECTOR p = VECTOR(DATA(i)), q = VECTOR(DATA(i + 1u)), r = VECTOR(DATA(i + 2u)), s = VECTOR(DATA(i + 3u));
    for (int trip = 0; trip < TRIPS; trip++) {
        SIXTEEN(p = fma(p, a, b); q = fma(q, a, b); r = fma(r, a, b); s = fma(s, a, b);)
#if defined(BARRIERS)
        barrier();
#endif
    }
    report(dot(vec4(p) + vec4(q) + vec4(r) + vec4(s), vec4(1.0 / 16.0)), 1.0 + 16.0 * TRIPS);
}

#elif defined(CHAIN)
// One chain, each of whose multiply-adds waits for the last.
void main() {
    vec4 one = DATA(gl_LocalInvocationID.x);
    float p = one.x;
    for (int trip = 0; trip < TRIPS; trip++) {
        SIXTEEN(p = fma(p, one.y, one.z);)
    }
    report(p, 1.0 + 16.0 * TRIPS);
}

#elif defined(INT8)
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(int a, int b, spirv_literal int format);
#define DOT(v) ivec4(packed_dot(v.x, a, 0), packed_dot(v.y, a, 0), packed_dot(v.z, a, 0), packed_dot(v.w, a, 0))
// Eight chains, each 16 products of four bytes a trip. With a = 1, a product is the lowest byte.
void main() {
    uint i = gl_LocalInvocationID.x;
    int a = int(DATA(i + 2u).x), b = int(DATA(i + 2u).y);
    ivec4 p = ivec4(DATA(i)), q = ivec4(DATA(i + 1u));
    for (int trip = 0; trip < TRIPS; trip++) {
        SIXTEEN(p = DOT(p) + b; q = DOT(q) + b;)
    }
    report(dot(vec4((p & 255) + (q & 255)), vec4(1.0 / 8.0)), float((1 + 16 * TRIPS) & 255));
}

#elif defined(MATRIX)
// As float16, the two halves of a float 1 are 0 and 1.875; as int8, its bytes are 0, 0, -128 and 63.
#if defined(BYTES)
#define OPERAND int8_t
#define TOTAL int
#define SHOWN(sum) float((sum) % 1021)
#define EXPECTED SHOWN(1 + (128 * 128 + 63 * 63) * (DEPTH / 4 * TRIPS))
#else
#define OPERAND float16_t
#define TOTAL float
#define SHOWN(sum) (sum)
#define EXPECTED (1.0 + 1.875 * 1.875 * float(DEPTH / 2 * TRIPS))
#endif
#define SUM coopmat<TOTAL, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
#define LEFT coopmat<OPERAND, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define RIGHT coopmat<OPERAND, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
layout(binding = 0) readonly buffer Words { uint words[]; };
// Four chains of matrix products for each subgroup, each one product a trip. The operands are loaded,
// and two of them change, since a driver that knew them would multiply once.
void main() {
    vec4 one = DATA(0);
    LEFT a, b;
    RIGHT c, d;
    coopMatLoad(a, words, 0, 64, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, words, 64, 64, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(c, words, 128, 64, gl_CooperativeMatrixLayoutColumnMajor);
    coopMatLoad(d, words, 192, 64, gl_CooperativeMatrixLayoutColumnMajor);
    SUM p = SUM(TOTAL(one.x)), q = SUM(TOTAL(one.y)), r = SUM(TOTAL(one.z)), s = SUM(TOTAL(one.w));
    for (int trip = 0; trip < TRIPS; trip++) {
        p = coopMatMulAdd(a, c, p);
        q = coopMatMulAdd(a, d, q);
        r = coopMatMulAdd(b, c, r);
        s = coopMatMulAdd(b, d, s);
        c = c * OPERAND(one.x);
        d = d * OPERAND(one.y);
    }
    float total = 0.0;
    for (int i = 0; i < p.length(); i++) total += SHOWN(p[i]) + SHOWN(q[i]) + SHOWN(r[i]) + SHOWN(s[i]);
    report(total / float(4 * p.length()), EXPECTED);
}

#elif defined(STORAGE) || defined(TEXELS)
// Consecutive workgroups read consecutive pieces, four vectors a trip each, round and round the buffer.
// The buffer's length is a power of two, which the dispatch's own binding gives.
void main() {
#if defined(TEXELS)
    uint mask = uint(textureSize(texels)) - 1u;
#else
    uint mask = uint(data.length()) - 1u;
#endif
    uint at = WORKGROUP * uint(SIZE * TRIPS * 4) + gl_LocalInvocationID.x;
    vec4 total = vec4(0.0);
    for (int trip = 0; trip < TRIPS; trip++) {
        FOUR(total += DATA(at & mask); at += uint(SIZE);)
    }
    report(dot(total, vec4(0.25)), 4.0 * TRIPS);
}

#elif defined(SHARED)
shared vec4 staged[4 * SIZE];
// Four vectors a trip.
void main() {
    uint at = gl_LocalInvocationID.x;
    FOUR(staged[at] = DATA(at); at += uint(SIZE);)
    barrier();
    vec4 total = vec4(0.0);
    for (int trip = 0; trip < TRIPS; trip++) {
        FOUR(total += staged[at & uint(4 * SIZE - 1)]; at += uint(SIZE + 1);)
    }
    report(dot(total, vec4(0.25)), 4.0 * TRIPS);
}

#elif defined(CHASE)
shared float staged[SIZE];
#define STASH(value) barrier(); staged[lane] = value; barrier();
// One workgroup loads from line to line of the buffer, each chosen by the last one's value. A dispatch of more
// workgroups comes first and reads it all, so that the caches hold what they can. The chain keeps to the first
// half, which is what a cache too small for the buffer has lost by then.
void main() {
    uint lane = gl_LocalInvocationID.x, vectors = uint(data.length());
    if (gl_NumWorkGroups.x > 1u) {
        vec4 least = vec4(1.0);
        for (uint at = gl_GlobalInvocationID.x; at < vectors; at += gl_NumWorkGroups.x * uint(SIZE))
            least = min(least, data[at]);
        report(dot(least, vec4(0.25 * TRIPS)), float(TRIPS));
        return;
    }
    uint mask = vectors / 16u - 1u, line = 0u;  // of 128 bytes
    float one = DATA(0).x, total = 0.0;
#if defined(STAGED)
    STASH(one)
#endif
    for (int trip = 0; trip < TRIPS; trip++) {
        float loaded = data[8u * line + (lane & 1u)].x;
#if defined(STAGED)
        // 128 multiply-adds use a value from shared memory: the one just loaded, or with AHEAD the one before.
#if !defined(AHEAD)
        STASH(loaded)
#endif
        float other = staged[lane ^ 1u], zero = other - 1.0;
        SIXTEEN(FOUR(one = fma(one, other, zero); one = fma(one, other, zero);))
#if defined(AHEAD)
        STASH(loaded)
#endif
#else
        one = loaded;
#endif
        total += one;
        line = (line * 1664525u + floatBitsToUint(one) + 1u) & mask;  // this visits every line in turn
    }
    report(total, float(TRIPS));
}

#elif defined(EMPTY)
void main() { report(DATA(0).x, 1.0); }
#endif
