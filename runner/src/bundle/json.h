// Typed reading of a bundle's JSON. The first value that is missing or wrong fills the error. From then on
// the results are harmless (zero, false or empty), so a whole record can be read before `failed` is checked.
#pragma once

#include <cjson/cJSON.h>

#include "base/base.h"

typedef struct {
    rf_error *error;
    bool failed;
    rf_pool *pool; // for lists
} rf_json;

// An object's member, or NULL.
const cJSON *rf_member(const cJSON *object, const char *key);

// These read the object's member `key`. An array's item is given as the object, with the key NULL.
uint64_t rf_json_count(rf_json *json, const cJSON *object, const char *key);
// `absent` where the member is missing or null.
uint64_t rf_json_count_or(rf_json *json, const cJSON *object, const char *key, uint64_t absent);
double rf_json_number(rf_json *json, const cJSON *object, const char *key);
bool rf_json_flag(rf_json *json, const cJSON *object, const char *key);
const char *rf_json_text(rf_json *json, const cJSON *object, const char *key);
// Empty where the member is missing.
const char *rf_json_optional_text(rf_json *json, const cJSON *object, const char *key);
const cJSON *rf_json_array(rf_json *json, const cJSON *object, const char *key);
// The position of the text in `choices`.
unsigned rf_json_choice(rf_json *json, const cJSON *object, const char *key, const char *const *choices,
                        size_t count);

// Reads one item of a list into its place.
typedef bool rf_item_reader(rf_json *json, const cJSON *item, void *place, void *context);
rf_item_reader rf_read_count, rf_read_text;

void *rf_json_list(rf_json *json, const cJSON *object, const char *key, rf_item_reader *read, void *context,
                   size_t item_bytes, size_t *count);
#define RF_READ_LIST(json, object, key, read, context, items, count)                                         \
    ((items) = rf_json_list(json, object, key, read, context, sizeof *(items), &(count)))
// Passes on an earlier failure, or refuses what does not hold.
#define RF_REQUIRE(json, holds, ...)                                                                         \
    RF_TRY(!(json)->failed && ((holds) || rf_fail((json)->error, RF_ERROR_BUNDLE, __VA_ARGS__)))
