#version 450
#extension GL_KHR_shader_subgroup_basic : require
// Each invocation says where it is, so that the host can see whether all subgroups are full.
layout(local_size_x = 128) in;
layout(binding = 0) writeonly buffer Words { uvec4 reports[]; };

void main() {
    reports[gl_LocalInvocationIndex] = uvec4(gl_SubgroupSize, gl_NumSubgroups, gl_SubgroupID, gl_SubgroupInvocationID);
}
