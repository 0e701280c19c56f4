// What every file uses: errors, host memory and the clock.
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// Before ridgefuse.h, which then declares rf_device_adopt. All functions are looked up at run time.
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "ridgefuse.h"

#define RF_COUNT(array) (sizeof(array) / sizeof *(array))

// Passes a failure on to the caller. The error has been filled already.
#define RF_TRY(success)                                                                                      \
    do {                                                                                                     \
        if (!(success))                                                                                      \
            return false;                                                                                    \
    } while (0)

#if defined(__MINGW32__)
#define RF_PRINTF(text, values) __attribute__((format(__MINGW_PRINTF_FORMAT, text, values)))
#elif defined(__GNUC__)
#define RF_PRINTF(text, values) __attribute__((format(printf, text, values)))
#else
#define RF_PRINTF(text, values)
#endif

// These fill the error, or add to its message, and return false.
RF_PRINTF(3, 4) bool rf_fail(rf_error *error, rf_error_kind kind, const char *format, ...);
RF_PRINTF(2, 3) bool rf_explain(rf_error *error, const char *format, ...);
bool rf_out_of_memory(rf_error *error);

// Host memory that is freed all at once. A zeroed pool is empty.
typedef struct {
    union rf_allocation *last;
} rf_pool;

// Zeroed room for `count` items, which may be none.
void *rf_allocate(rf_pool *pool, uint64_t count, size_t item_bytes, rf_error *error);
void rf_pool_free(rf_pool *pool);
#define RF_NEW(pool, pointer, count, error) ((pointer) = rf_allocate(pool, count, sizeof *(pointer), error))

double rf_now_ms(void);

static inline uint64_t rf_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t rf_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline bool rf_same(const char *a, const char *b) {
    return !strcmp(a, b);
}

// Whether a range lies within a whole. No sum can overflow.
static inline bool rf_inside(uint64_t offset, uint64_t bytes, uint64_t whole_bytes) {
    return bytes <= whole_bytes && offset <= whole_bytes - bytes;
}
