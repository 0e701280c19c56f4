#version 450
// Keeps a few words of a kernel's output, for the host to check, before the next kernel overwrites them.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Positions { uint positions[]; };
layout(binding = 1) readonly buffer Data { uint data[]; };
layout(binding = 2) writeonly buffer Kept { uint kept[]; };

void main() {
    uint i = gl_LocalInvocationID.x;
    if (i < uint(positions.length())) kept[i] = data[positions[i]];
}
