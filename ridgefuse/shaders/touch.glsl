#version 450
// Rewrites one word of every 64-byte line of a buffer, which leaves it in the caches as the kernel before
// would in a model. A workgroup takes 16 KiB.
layout(local_size_x = 64) in;
layout(binding = 0) volatile buffer Data { uint data[]; };

void main() {
    for (uint line = 0u; line < 4u; line++) {
        uint at = ((gl_WorkGroupID.x * 4u + line) * 64u + gl_LocalInvocationID.x) * 16u;
        if (at < uint(data.length())) data[at] = data[at];
    }
}
