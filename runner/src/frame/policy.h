// From a timed run's raw readings to its dispatches' times. It needs no Vulkan. It follows
// ridgefuse/runtime/readings.py, and both are tested on one table of cases.
#pragma once

#include "base/base.h"

// Stamps with no work between them end each submission. They show what a stamp itself costs.
enum { RF_IDLE_STAMPS = 5 };

// Whether the stamps agree with the host's clock. A long run in which they agree well confirms them for good.
// `scratch` has room for each dispatch.
bool rf_believe_stamps(const rf_timing *timing, double *scratch, size_t count, bool *confirmed);
// Each dispatch's time, summed over its pieces and trips. `scratch` has room for each.
void rf_dispatch_times(const rf_timing *timing, double *dispatch_ms, double *scratch, size_t count);
