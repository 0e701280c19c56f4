// Typed reading of a bundle's JSON. The first value that is missing or wrong fills the error. From then on
// the results are harmless (zero, false or empty), so a whole record can be read before `failed` is checked.
#pragma once

#include <cjson/cJSON.h>

#include "base.h"

typedef struct {
    rf_error *error;
    bool failed;
} rf_json;

// An object's member, or NULL.
const cJSON *rf_member(const cJSON *object, const char *key);

// These read the object's member `key`. An array's item is given as the object, with the key NULL.
uint64_t rf_json_count(rf_json *json, const cJSON *object, const char *key);
bool rf_json_flag(rf_json *json, const cJSON *object, const char *key);
const char *rf_json_text(rf_json *json, const cJSON *object, const char *key);
const cJSON *rf_json_array(rf_json *json, const cJSON *object, const char *key);
// The position of the text in `choices`.
unsigned rf_json_choice(rf_json *json, const cJSON *object, const char *key, const char *const *choices,
                        size_t count);
