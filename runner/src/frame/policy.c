#include "frame/policy.h"

#include <math.h>
#include <stdlib.h>

// Beyond this, submitting and waking up are a small part of the wall time.
static const double LONG_RUN_MS = 5;

static double interval_ms(const rf_timing *timing, const rf_reading *reading, size_t number) {
    const uint64_t mask = UINT64_MAX >> (64 - rf_min(timing->stamp_bits, 64)); // the counter wraps
    return (double)((reading->stamps[number + 1] - reading->stamps[number]) & mask) *
           timing->stamp_period_ns / 1e6;
}

// A dispatch that did not run gets NaN.
static void sum_intervals(const rf_timing *timing, double *sums_ms, size_t count) {
    for (size_t i = 0; i < count; i++)
        sums_ms[i] = NAN;
    for (const rf_reading *reading = timing->readings; reading; reading = reading->next) {
        for (size_t i = 0; i < reading->dispatch_count; i++) {
            double *sum_ms = &sums_ms[reading->dispatches[i]];
            *sum_ms = fmax(*sum_ms, 0) + interval_ms(timing, reading, i);
        }
    }
}

bool rf_believe_stamps(const rf_timing *timing, double *scratch, size_t count, bool *confirmed) {
    double sum_ms = 0, wall_ms = 0, waits = 0;
    size_t ran = 0, zeros = 0;
    sum_intervals(timing, scratch, count);
    for (size_t i = 0; i < count; i++) {
        sum_ms += fmax(scratch[i], 0);
        ran += scratch[i] >= 0;
        zeros += scratch[i] == 0;
    }
    for (const rf_reading *reading = timing->readings; reading; reading = reading->next)
        wall_ms += reading->wall_ms, waits++;
    if (sum_ms > 1.05 * wall_ms + 0.01 * waits) // too long a period, or a stamp that went backwards
        return false;
    if (ran && 2 * zeros >= ran) // all taken at one moment
        return false;
    const bool is_long = ran && wall_ms >= LONG_RUN_MS * waits;
    *confirmed |= is_long && sum_ms >= 0.8 * wall_ms;
    return *confirmed || !is_long || sum_ms >= 0.25 * wall_ms;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double stamp_cost_ms(const rf_timing *timing) {
    double sum_ms = 0, waits = 0, idle_ms[RF_IDLE_STAMPS];
    for (const rf_reading *reading = timing->readings; reading; reading = reading->next) {
        for (size_t i = 0; i < RF_IDLE_STAMPS; i++)
            idle_ms[i] = interval_ms(timing, reading, reading->dispatch_count + i);
        qsort(idle_ms, RF_IDLE_STAMPS, sizeof *idle_ms, ascending);
        sum_ms += idle_ms[RF_IDLE_STAMPS / 2], waits++;
    }
    return sum_ms / fmax(waits, 1);
}

// Noise may put a short kernel under the cost of a stamp or of an empty submission, but none is free.
void rf_dispatch_times(const rf_timing *timing, double *dispatch_ms, double *scratch, size_t count) {
    const double cost_ms = timing->by_timestamps ? stamp_cost_ms(timing) : timing->empty_ms;
    for (size_t i = 0; i < count; i++)
        dispatch_ms[i] = 0;
    for (const rf_reading *reading = timing->readings; reading; reading = reading->next)
        for (size_t i = 0; i < reading->dispatch_count; i++)
            dispatch_ms[reading->dispatches[i]] +=
                timing->by_timestamps ? interval_ms(timing, reading, i) - cost_ms
                                      : fmax(reading->wall_ms - cost_ms, 0.05 * reading->wall_ms);
    if (timing->by_timestamps) {
        sum_intervals(timing, scratch, count);
        for (size_t i = 0; i < count; i++)
            dispatch_ms[i] = fmax(dispatch_ms[i], scratch[i] / 4);
    }
}
