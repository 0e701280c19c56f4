// The little that is read from a shader's code.
#pragma once

#include "manifest.h"

// Checks its framing, and that its workgroups are made of whole subgroups where it relies on that.
bool rf_spirv_check(const rf_shader *shader, rf_error *error);
// The invocations in a workgroup of a shader that has passed the check, or 0 if they are not known.
uint64_t rf_spirv_invocations(const rf_shader *shader);
