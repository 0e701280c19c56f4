#include "bundle/spirv.h"

#include <string.h>

enum { MAGIC = 0x07230203, HEADER_WORDS = 5, OP_EXECUTION_MODE = 16, LOCAL_SIZE = 17, LOCAL_SIZE_WORDS = 6 };
enum { OP_SPEC_CONSTANT = 50 };

// The workgroup's three extents, which are zeros where the shader does not give them as literals.
// NULL unless the code is a run of whole instructions.
static const uint32_t *local_size(const rf_shader *shader) {
    static const uint32_t unknown[3] = {0};
    const uint32_t *code = shader->code, *extents = unknown;
    size_t count = shader->code_bytes / 4;
    if (shader->code_bytes % 4 || count <= HEADER_WORDS || code[0] != MAGIC)
        return NULL;
    for (size_t at = HEADER_WORDS; at < count; at += code[at] >> 16) {
        size_t words = code[at] >> 16;
        if (!words || !rf_inside(at, words, count))
            return NULL;
        if ((code[at] & 0xFFFF) == OP_EXECUTION_MODE && words == LOCAL_SIZE_WORDS &&
            code[at + 2] == LOCAL_SIZE)
            extents = &code[at + 3];
    }
    return extents;
}

bool rf_spirv_check(const rf_shader *shader, rf_error *error) {
    const uint32_t *extents = local_size(shader);
    if (!extents)
        return rf_fail(error, RF_ERROR_BUNDLE, "shader '%.100s' is not SPIR-V", shader->name);
    if (shader->subgroup_size && extents[0] % shader->subgroup_size)
        return rf_fail(
            error, RF_ERROR_BUNDLE,
            "shader '%.100s' needs full subgroups, but its local_size_x is no multiple of their size",
            shader->name);
    return true;
}

uint64_t rf_spirv_invocations(const rf_shader *shader) {
    const uint32_t *extents = local_size(shader);
    return rf_min((uint64_t)extents[0] * extents[1], UINT32_MAX) * extents[2];
}

bool rf_spirv_specialise(rf_shader *probe, uint32_t first, const uint32_t *values, rf_pool *pool,
                         rf_error *error) {
    size_t count = probe->code_bytes / 4;
    uint32_t *code;
    RF_TRY(RF_NEW(pool, code, count, error));
    probe->code = memcpy(code, probe->code, probe->code_bytes);
    for (size_t at = HEADER_WORDS; at < count; at += code[at] >> 16)
        if ((code[at] & 0xFFFF) == OP_SPEC_CONSTANT)
            code[at + 3] = values[code[at + 3] - first];
    return true;
}
