#include "base/base.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <time.h>
#endif

bool rf_fail(rf_error *error, rf_error_kind kind, const char *format, ...) {
    va_list values;
    va_start(values, format);
    error->kind = kind;
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    return false;
}

bool rf_explain(rf_error *error, const char *format, ...) {
    size_t used = strlen(error->message);
    va_list values;
    va_start(values, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, values);
    va_end(values);
    return false;
}

bool rf_out_of_memory(rf_error *error) {
    return rf_fail(error, RF_ERROR_DEVICE,
                   "out of host memory. Close other programs, or use smaller shapes.");
}

// It precedes the items, and keeps them aligned.
union rf_allocation {
    union rf_allocation *previous;
    uint64_t alignment;
};

void *rf_allocate(rf_pool *pool, uint64_t count, size_t item_bytes, rf_error *error) {
    union rf_allocation *allocation = NULL;
    if (count <= (PTRDIFF_MAX - sizeof *allocation) / item_bytes)
        allocation = calloc(1, sizeof *allocation + (size_t)count * item_bytes);
    if (!allocation) {
        rf_out_of_memory(error);
        return NULL;
    }
    allocation->previous = pool->last;
    pool->last = allocation;
    return allocation + 1;
}

void rf_pool_free(rf_pool *pool) {
    while (pool->last) {
        union rf_allocation *allocation = pool->last;
        pool->last = allocation->previous;
        free(allocation);
    }
}

double rf_now_ms(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, ticks_per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_per_second);
    return 1e3 * (double)ticks.QuadPart / (double)ticks_per_second.QuadPart;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
#endif
}
