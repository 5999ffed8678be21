// Made-up tensor contents, for timing a model that comes with no data.
#ifndef STAIR_SUPPORT_SAMPLE_H
#define STAIR_SUPPORT_SAMPLE_H

#include "support/dtype.h"

// Floats are uniform in [-1, 1], since a GPU multiplies zeros at a higher clock. Other types are mostly 1 and otherwise
// 0, which suits masks, token numbers and positions alike. The same seed gives the same data.
void sample_fill(enum dtype dtype, void *data, size_t count, int seed);

#endif
