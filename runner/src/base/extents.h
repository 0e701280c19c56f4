// Shapes: their sizes, their text, and their checks against what a model takes.
#pragma once

#include "base/base.h"

enum { RF_HIGHEST_RANK = 64, RF_SHAPE_TEXT_BYTES = RF_HIGHEST_RANK * 22 + 1 }; // numpy's rank
// Writes the extents with commas between them, and gives the text.
const char *rf_shape_text(char text[RF_SHAPE_TEXT_BYTES], const uint64_t *shape, size_t rank);
// The product of the extents, or SIZE_MAX where so many elements could not be counted in bytes.
size_t rf_element_count(const uint64_t *shape, size_t rank);

// Refuses an input's shape, and returns false.
bool rf_misshapen(const rf_tensor *tensor, size_t rank, const uint64_t *given, rf_error *error);
bool rf_check_range(const char *input, size_t axis, uint64_t size, const rf_dimension *range,
                    rf_error *error);
// Checks one axis of an input's shape against what any of the model's plans can take.
bool rf_check_extent(const rf_contents *contents, const rf_tensor *tensor, const uint64_t *shape, size_t axis,
                     rf_error *error);
// Whether any of its extents may differ from run to run.
bool rf_varies(const rf_tensor *tensor);
