// Works out from which axis of which input a run learns each symbol.
#ifndef STAIR_IR_SHAPE_SOURCES_H
#define STAIR_IR_SHAPE_SOURCES_H

#include "ir/index.h"

// The axis has the size `scale` * `symbol` + `rest`, where `rest` holds only the symbols of earlier sources.
struct shape_source {
    const struct index *symbol, *rest;
    int64_t scale;
    int input, axis;
};

typedef VECTOR(struct shape_source) shape_sources;

// An axis that is a symbol by itself is preferred, and then an earlier input. A NULL shape is passed over, and a symbol
// that no axis gives away is left out.
shape_sources shape_find_sources(struct arena *arena, int count, const struct index_list *const *shapes);

#endif
