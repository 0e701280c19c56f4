// Puts plans on a device.
#pragma once

#include "model/model.h"

// It checks no requirement, and copies the plans. Those without constants need no bundle.
rf_model *rf_model_make(rf_device *device, const rf_contents *contents, const rf_stored_plan *plans,
                        size_t count, rf_bundle *bundle, rf_error *error);
