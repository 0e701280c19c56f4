// Eight lanes share their weights, which are packed in the order in which they are read.
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_buffer_reference : require
#define EACH(name, count) [[unroll]] for (int name = 0; name < count; name++)

layout(local_size_x = 8) in;
layout(binding = 0) uniform samplerBuffer x;
layout(binding = 1) writeonly buffer Output { u64vec4 y[]; };

#if BY_ADDRESS
layout(buffer_reference, buffer_reference_align = 16) readonly buffer Weights { vec4 at[]; };
layout(push_constant) uniform Addresses { Weights w; };
#define FETCH(first, count)
#define WEIGHT(first, i) w.at[(first) + (i)]
#else
layout(binding = 2) uniform samplerBuffer w;
#define FETCH(first, count) \
    vec4 part[(count) / 8]; \
    EACH(p, (count) / 8) part[p] = texelFetch(w, (first) + 8 * p + int(gl_SubgroupInvocationID));
#define WEIGHT(first, i) subgroupShuffle(part[(i) / 8], (i) % 8)
#endif

uint64_t pair(float a, float b) { return packUint2x32(floatBitsToUint(vec2(a, b))); }
#define EIGHT(s, n) u64vec4(pair(s[n], s[n + 1]), pair(s[n + 2], s[n + 3]), pair(s[n + 4], s[n + 5]), pair(s[n + 6], s[n + 7]))
