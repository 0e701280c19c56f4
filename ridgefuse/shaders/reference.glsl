#version 450
// The reference workload: a fixed mix of loads and multiply-adds whose time shows how a device has drifted.
// Stored Targets hold its time, so it must never change. reference.spv is this file, compiled.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Data { vec4 data[]; };  // 16,384 vectors of ones
layout(binding = 1) writeonly buffer Results { float results[]; };

#define FOUR(x) x x x x

void main() {
    uint workgroup = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    uint at = workgroup * 1024u + gl_LocalInvocationID.x;
    vec4 p = data[at & 16383u], q = data[(at + 1u) & 16383u], r = data[(at + 2u) & 16383u];
    for (int trip = 0; trip < 16; trip++) {
        vec4 x = data[(at + uint(trip) * 64u) & 16383u];
        FOUR(FOUR(p = fma(p, x, x.yzwx); q = fma(q, x, x.zwxy); r = fma(r, x, x.wxyz);))
    }
    float value = dot(p + q + r, vec4(1.0));
    if (value != 3084.0 || gl_LocalInvocationID.x == 0u) results[workgroup] = value;
}
