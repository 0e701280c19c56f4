#version 450
#extension GL_KHR_shader_subgroup_basic : require
#ifdef SHUFFLE
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
// Each invocation says where it is, so that the host can see whether all subgroups are full, and whether
// every shuffle brought it the right value.
layout(local_size_x = 128) in;
struct Report { uint size, subgroups, subgroup, lane, shuffles; };
layout(binding = 0) buffer Words { Report reports[]; };

// No two invocations hold the same.
uint held(uint seed, uint lane) { return seed + 7u * (gl_SubgroupID * gl_SubgroupSize + lane) + 1u; }

void main() {
    uint size = gl_SubgroupSize, lane = gl_SubgroupInvocationID, right = 0u;
#ifdef SHUFFLE
    uint seed = reports[gl_LocalInvocationIndex].shuffles; // zero, but no compiler knows
    uint whole = held(seed, lane);
    float real = float(whole);
    right = 1u;
    // Drivers have other instructions for literal lanes and masks than for computed ones.
#define CHECK(shuffle, operand, from) \
    right &= uint(shuffle(whole, operand) == held(seed, from)) & uint(shuffle(real, operand) == float(held(seed, from)));
#define LITERAL(n) if (n < size) { CHECK(subgroupShuffle, n, n) CHECK(subgroupShuffleXor, n, lane ^ n) }
    LITERAL(1u) LITERAL(2u) LITERAL(4u) LITERAL(8u) LITERAL(16u) LITERAL(32u) LITERAL(64u)
    CHECK(subgroupShuffle, 0u, 0u)
    uint other = (5u * lane + 3u) % size;
    CHECK(subgroupShuffle, other, other)
#endif
    reports[gl_LocalInvocationIndex] = Report(size, gl_NumSubgroups, gl_SubgroupID, lane, right);
}
