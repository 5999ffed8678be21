// A table of results: a name, then numbers, with long text on lines of its own so that the columns stay narrow.
#ifndef STAIR_CLI_TABLE_H
#define STAIR_CLI_TABLE_H

#include "support/arena.h"

// Either cells or a detail.
struct table_line {
    const char *const *cells;
    const char *detail;
};

struct table {
    struct arena *arena;
    int column_count, *widths;
    VECTOR(struct table_line) lines;
};

// Strings are not copied.
struct table table_start(struct arena *arena, const char *const *headings, int count);
void table_add_row(struct table *table, const char *const *cells);
// Adds a line under the last row, unless `detail` is empty.
void table_add_detail(struct table *table, const char *detail);
// A table with no rows prints nothing.
void table_print(const struct table *table);

#endif
