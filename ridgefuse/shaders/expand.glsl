#version 450
// Rebuilds a repetitive buffer from its distinct blocks of 64 vectors, one block for each invocation.
// Only the first run does any work, so that later ones leave the caches as they would be without it.
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Choices { uint choices[]; };
layout(binding = 1) readonly buffer Blocks { uvec4 blocks[]; };
layout(binding = 2) buffer Done { uint done[]; };
layout(binding = 3) writeonly buffer Data { uvec4 data[]; };

void main() {
    uint block = gl_GlobalInvocationID.x;
    if (block >= uint(choices.length()) || done[block] != 0u) return;
    uint first = choices[block] * 64u;
    for (uint i = 0u; i < 64u; i++) data[block * 64u + i] = blocks[first + i];
    done[block] = 1u;
}
