// The little that is read from a shader's code, or changed in it.
#pragma once

#include "bundle/manifest.h"

// Checks its framing, and that its workgroups are made of whole subgroups where it relies on that.
bool rf_spirv_check(const rf_shader *shader, rf_error *error);
// The invocations in a workgroup of a shader that has passed the check, or 0 if they are not known.
uint64_t rf_spirv_invocations(const rf_shader *shader);
// Gives a probe a copy of its code, in which the specialisation constant `first + i` has become `values[i]`.
bool rf_spirv_specialise(rf_shader *probe, uint32_t first, const uint32_t *values, rf_pool *pool,
                         rf_error *error);
