#version 450
// The reference workload: a fixed mix of loads, multiply-adds and stores, like a layer of a model, whose
// time shows how a device has drifted. Stored Targets hold that time, so it must never change.
// reference.spv is this file, compiled.
layout(local_size_x = 64) in;
layout(binding = 0) uniform samplerBuffer ones;  // 65,536 texels
layout(binding = 1) writeonly buffer Results { float results[]; };

// A tile of 16 vectors of sums.
#define SUMS(s) vec4 s##0 = vec4(0.0), s##1 = vec4(0.0), s##2 = vec4(0.0), s##3 = vec4(0.0);
#define STEP(s, a, b) \
    s = fma(a.xxxx, b, s); s = fma(a.yyyy, b.yzwx, s); s = fma(a.zzzz, b.zwxy, s); s = fma(a.wwww, b.wxyz, s);
#define ROW(s, a) STEP(s##0, a, b0) STEP(s##1, a, b1) STEP(s##2, a, b2) STEP(s##3, a, b3)
#define TILE ROW(p, a0) ROW(q, a1) ROW(r, a2) ROW(s, a3)
#define NEXT texelFetch(ones, (at += 67) & 65535)
#define TOTAL(s) s##0 + s##1 + s##2 + s##3

void main() {
    uint workgroup = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    int at = int((workgroup * 4099u + gl_LocalInvocationID.x) & 65535u);
    SUMS(p) SUMS(q) SUMS(r) SUMS(s)
    for (int trip = 0; trip < 16; trip++) {
        vec4 a0 = NEXT, a1 = NEXT, a2 = NEXT, a3 = NEXT, b0 = NEXT, b1 = NEXT, b2 = NEXT, b3 = NEXT;
        TILE
        b0 += a0; b1 += a1; b2 += a2; b3 += a3;
        TILE
        b0 += a0; b1 += a1; b2 += a2; b3 += a3;
        TILE
    }
    float value = dot(TOTAL(p) + TOTAL(q) + TOTAL(r) + TOTAL(s), vec4(1.0));
    if (value != 24576.0 || gl_LocalInvocationID.x == 0u) results[workgroup] = value;
}
