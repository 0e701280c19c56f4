// Which of a bundle's plans a device gets. ridgefuse/engine/choice.py makes the same choice.
#pragma once

#include "bundle/bundle.h"

// The plans of the best target that the device accepts, in their order.
bool rf_choose_plans(rf_device *device, const rf_bundle *bundle, rf_stored_plan **plans, size_t *count,
                     rf_pool *pool, rf_error *error);
