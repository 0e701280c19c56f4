// The types of tensors' elements, and conversions between them.
#pragma once

#include "base/base.h"

// As numpy has it.
typedef struct {
    const char *name;
    char kind; // 'f', 'i', 'u', 'b', or 'V' for one whose bits are only ever copied
    unsigned bytes;
} rf_type;

// These give NULL for a type that is not known.
const rf_type *rf_type_named(const char *name);
const rf_type *rf_type_of(char kind, unsigned bytes);

static inline bool rf_is_integer(const rf_type *type) {
    return type->kind == 'i' || type->kind == 'u';
}

// Floats convert to floats, and integers and bools to either.
bool rf_convertible(const rf_type *a, const rf_type *b);
// Converts all, as a cast does. It returns false, with such a value in `misfit`, if any is out of range.
bool rf_convert(const rf_type *to, void *target, const rf_type *from, const void *source, size_t count,
                double *misfit);
