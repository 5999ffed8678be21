// Prints a table whose columns fit their contents.
#include "cli/table.h"

#include "cli/report.h"
#include "support/text.h"

#include <string.h>

struct table table_start(struct arena *arena, const char *const *headings, int count) {
    struct table table = {arena, count, ARENA_ARRAY(arena, int, count)};
    table_add_row(&table, headings);
    return table;
}

void table_add_row(struct table *table, const char *const *cells) {
    for (int i = 0; i < table->column_count; i++)
        if ((int)strlen(cells[i]) > table->widths[i])
            table->widths[i] = (int)strlen(cells[i]);
    VECTOR_PUSH(table->arena, &table->lines,
                (struct table_line){ARENA_COPY(table->arena, const char *, cells, table->column_count)});
}

void table_add_detail(struct table *table, const char *detail) {
    if (detail[0])
        VECTOR_PUSH(table->arena, &table->lines, (struct table_line){.detail = detail});
}

void table_print(const struct table *table) {
    for (int i = 0; table->lines.count > 1 && i < table->lines.count; i++) {
        const struct table_line *line = &table->lines.items[i];
        struct text text = {.arena = table->arena};
        if (line->detail)
            text_format(&text, "      %s", line->detail);
        for (int column = 0; line->cells && column < table->column_count; column++)
            text_format(&text, column ? "  %*s" : "  %-*s", table->widths[column], line->cells[column]);
        report_result("%s", text_string(&text));
    }
}
