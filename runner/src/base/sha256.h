// SHA-256, as FIPS 180-4 defines it.
#pragma once

#include "base/base.h"

enum { RF_SHA256_DIGITS = 64 };

typedef struct {
    uint32_t state[8];
    uint64_t bytes;
    uint8_t block[64];
} rf_sha256;

rf_sha256 rf_sha256_start(void);
void rf_sha256_add(rf_sha256 *hash, const uint8_t *data, size_t bytes);
void rf_sha256_finish(rf_sha256 *hash, char hex[RF_SHA256_DIGITS + 1]);
