#include "bundle/json.h"

#include <string.h>

static const double LARGEST_COUNT = 9007199254740991.0; // 2^53 - 1: cJSON keeps numbers as doubles

const cJSON *rf_member(const cJSON *object, const char *key) {
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

static const cJSON *value_of(const cJSON *object, const char *key) {
    return key ? rf_member(object, key) : object;
}

static bool expect(rf_json *json, bool holds, const char *key, const char *what) {
    if (!holds && !json->failed) {
        json->failed = true;
        if (key)
            rf_fail(json->error, RF_ERROR_BUNDLE, "a value of \"%s\" is not %s", key, what);
        else
            rf_fail(json->error, RF_ERROR_BUNDLE, "an item of a list is not %s", what);
    }
    return holds;
}

uint64_t rf_json_count(rf_json *json, const cJSON *object, const char *key) {
    const cJSON *value = value_of(object, key);
    double number = cJSON_IsNumber(value) ? value->valuedouble : -1;
    bool whole = number >= 0 && number <= LARGEST_COUNT && number == (double)(uint64_t)number;
    return expect(json, whole, key, "a whole number from 0 to 2^53") ? (uint64_t)number : 0;
}

uint64_t rf_json_count_or(rf_json *json, const cJSON *object, const char *key, uint64_t absent) {
    const cJSON *value = value_of(object, key);
    return !value || cJSON_IsNull(value) ? absent : rf_json_count(json, object, key);
}

double rf_json_number(rf_json *json, const cJSON *object, const char *key) {
    const cJSON *value = value_of(object, key);
    return expect(json, cJSON_IsNumber(value), key, "a number") ? value->valuedouble : 0;
}

bool rf_json_flag(rf_json *json, const cJSON *object, const char *key) {
    const cJSON *value = value_of(object, key);
    return expect(json, cJSON_IsBool(value), key, "true or false") && cJSON_IsTrue(value);
}

const char *rf_json_text(rf_json *json, const cJSON *object, const char *key) {
    const cJSON *value = value_of(object, key);
    return expect(json, cJSON_IsString(value), key, "text") ? value->valuestring : "";
}

const char *rf_json_optional_text(rf_json *json, const cJSON *object, const char *key) {
    return rf_member(object, key) ? rf_json_text(json, object, key) : "";
}

const cJSON *rf_json_array(rf_json *json, const cJSON *object, const char *key) {
    const cJSON *value = value_of(object, key);
    return expect(json, cJSON_IsArray(value), key, "a list") ? value : NULL;
}

unsigned rf_json_choice(rf_json *json, const cJSON *object, const char *key, const char *const *choices,
                        size_t count) {
    const char *text = rf_json_text(json, object, key);
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(text, choices[i]))
            return i;
    expect(json, false, key, "a known name");
    return 0;
}

bool rf_read_count(rf_json *json, const cJSON *item, void *place, void *context) {
    (void)context;
    *(uint64_t *)place = rf_json_count(json, item, NULL);
    return true;
}

bool rf_read_text(rf_json *json, const cJSON *item, void *place, void *context) {
    (void)context;
    *(const char **)place = rf_json_text(json, item, NULL);
    return true;
}

void *rf_json_list(rf_json *json, const cJSON *object, const char *key, rf_item_reader *read, void *context,
                   size_t item_bytes, size_t *count) {
    const cJSON *list = rf_json_array(json, object, key), *item;
    if (json->failed)
        return NULL;
    char *items = rf_allocate(json->pool, (uint64_t)cJSON_GetArraySize(list), item_bytes, json->error);
    *count = 0;
    cJSON_ArrayForEach (item, list)
        if (!items || !read(json, item, items + item_bytes * (*count)++, context) || json->failed)
            return NULL;
    return items;
}
