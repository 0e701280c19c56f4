// These correct a device's `info` with what it really does.
#pragma once

#include "device/device.h"

// Subgroups are probed when it is opened.
bool rf_probe_subgroups(rf_device *device, rf_error *error);
// The rest takes longer, so it waits until it is needed: as far as `needs` go, or with NULL all of it.
bool rf_probe_needs(rf_device *device, const rf_requirements *needs, rf_error *error);
