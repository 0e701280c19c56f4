#version 450
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
// Multiplies cooperative matrices from shared memory, as kernels do. Each invocation counts the elements of its
// share of the result that agree with plain sums.
layout(local_size_x = 128) in;
layout(binding = 0) buffer Words { uint agreeing[]; };

// The host finds these by their values, which count from 1001, and writes a shape over them.
layout(constant_id = 0) const int M = 1001;
layout(constant_id = 1) const int N = 1002;
layout(constant_id = 2) const int K = 1003;

#ifdef BYTES
#define OPERAND int8_t
#define SUM int
#define SUMS ivec4
const int PER_WORD = 4;
const float TOLERANCE = 0.0;
#else
#define OPERAND float16_t
#define SUM float
#define SUMS vec4
const int PER_WORD = 2;
// Of the sum of the products' magnitudes. Vulkan leaves the precision open, and this allows about float16's.
const float TOLERANCE = 1.0 / 256.0;
#endif

const int PITCH = (K + 4 * PER_WORD - 1) / (4 * PER_WORD); // in vectors
shared uvec4 operands[(M + N) * PITCH];                    // the left one's rows, then the right one's columns
shared SUMS sums[M * N / 4];

// From -128 to 127, which both types hold exactly.
int value(int line, int k) {
    uint mixed = uint(line * 1021 + k + 1) * 0x9e3779b1u;
    return int((mixed ^ (mixed >> 15)) * 0x85ebca6bu) >> 24;
}

uint word(int line, int number) {
    int k = number * PER_WORD;
#ifdef BYTES
    ivec4 bytes = ivec4(value(line, k), value(line, k + 1), value(line, k + 2), value(line, k + 3)) & 255;
    return uint(bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24);
#else
    return packHalf2x16(vec2(value(line, k), value(line, k + 1)));
#endif
}

void main() {
    int self = int(gl_LocalInvocationIndex);
    for (int at = self; at < (M + N) * PITCH; at += 128) {
        int line = at / PITCH, first = at % PITCH * 4;
        operands[at] = uvec4(word(line, first), word(line, first + 1), word(line, first + 2), word(line, first + 3));
    }
    barrier();
    if (gl_SubgroupID == 0u) {
        coopmat<OPERAND, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left;
        coopmat<OPERAND, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right;
        coopMatLoad(left, operands, 0, PITCH, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, operands, M * PITCH, PITCH, gl_CooperativeMatrixLayoutColumnMajor);
#define TOTAL coopmat<SUM, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
        TOTAL twice = coopMatMulAdd(left, right, coopMatMulAdd(left, right, TOTAL(SUM(0))));
        coopMatStore(twice, sums, 0, N / 4, gl_CooperativeMatrixLayoutRowMajor);
    }
    barrier();
    uint count = 0u;
    for (int at = self; at < M * N; at += 128) {
        int wanted = 0, magnitude = 0;
        for (int k = 0; k < K; k++) {
            int term = 2 * value(at / N, k) * value(M + at % N, k);
            wanted += term;
            magnitude += abs(term);
        }
        // Without being told otherwise, a driver may take a comparison with NaN either way.
        float error = abs(float(sums[at / 4][at % 4] - SUM(wanted)));
        count += uint(floatBitsToUint(error) <= floatBitsToUint(TOLERANCE * float(magnitude)));
    }
    agreeing[self] = count;
}
