// `stair inspect`: prints the runtime's description of an artifact, as JSON or as a table.
#include "cli/command.h"

#include "cli/json.h"
#include "cli/table.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

static const char *join(struct arena *arena, json_object *object, const char *key, size_t most) {
    struct text text = {.arena = arena};
    size_t count = json_object_array_length(json_object_object_get(object, key));
    for (size_t i = 0; i < count && i < most; i++)
        text_format(&text, "%s%s", i ? ", " : "", json_object_get_string(item_at(object, key, i)));
    if (count > most)
        text_format(&text, " and %zu more", count - most);
    return text_string(&text);
}

// As many as fit a line, and at least one.
static const char *join_sources(struct arena *arena, json_object *kernel) {
    enum { LINE_BYTES = 72 };
    size_t count = 1;
    while (item_at(kernel, "sources", count) && strlen(join(arena, kernel, "sources", count + 1)) <= LINE_BYTES)
        count++;
    return join(arena, kernel, "sources", count);
}

static void print_tensors(struct arena *arena, json_object *model, const char *key, const char *label) {
    json_object *tensor = NULL;
    for (size_t i = 0; (tensor = item_at(model, key, i)); i++)
        report_result("%-7s %s: %s[%s]", label, string_at(tensor, "name"), string_at(tensor, "dtype"),
                      join(arena, tensor, "shape", SIZE_MAX));
}

static void print_variant(struct arena *arena, json_object *variant) {
    report_result("\n%s: %" PRId64 " launches, %" PRId64 " bytes of weights, %" PRId64 " bytes of workspace",
                  string_at(variant, "arch"), number_at(variant, "launches"), number_at(variant, "weight_bytes"),
                  number_at(variant, "workspace_bytes"));
    static const char *const headings[] = {"kernel", "launches", "threads", "registers", "shared", "spills"};
    struct table table = table_start(arena, headings, COUNT_OF(headings));
    json_object *item = NULL;
    for (size_t i = 0; (item = item_at(variant, "kernels", i)); i++) {
        // Only ptxas knows the registers and the spills.
        bool is_assembled = number_at(item, "cubin_bytes") > 0;
        table_add_row(
            &table, (const char *[]){string_at(item, "name"), string_at(item, "launches"), string_at(item, "threads"),
                                     is_assembled ? string_at(item, "registers") : "-", string_at(item, "shared_bytes"),
                                     is_assembled ? string_at(item, "spill_bytes") : "-"});
        table_add_detail(&table, string_at(item, "schedule"));
        if (item_at(item, "sources", 0))
            table_add_detail(&table, arena_format(arena, "from %s", join_sources(arena, item)));
    }
    table_print(&table);
    for (size_t i = 0; (item = item_at(variant, "notes", i)); i++)
        report_result("  note: %s", json_object_get_string(item));
}

static void print_table(struct arena *arena, json_object *model) {
    json_object *item = NULL;
    report_result("made by %s", string_at(model, "producer"));
    print_tensors(arena, model, "inputs", "input");
    print_tensors(arena, model, "outputs", "output");
    for (size_t i = 0; (item = item_at(model, "dimensions", i)); i++)
        report_result("%-7s %s = %" PRId64 "..%" PRId64 ", typically %" PRId64, "dim", string_at(item, "name"),
                      number_at(item, "min"), number_at(item, "max"), number_at(item, "typical"));
    for (size_t i = 0; (item = item_at(model, "variants", i)); i++)
        print_variant(arena, item);
}

enum exit_status command_inspect(const struct invocation *invocation) {
    stair_model *model = NULL;
    char *description = NULL;
    stair_status status = stair_model_load(NULL, invocation->operands.items[0], &model);
    if (status == STAIR_OK)
        status = stair_model_describe(model, &description);
    stair_model_destroy(model);
    if (status != STAIR_OK)
        return report_error("%s", stair_last_error());
    json_object *root = json_tokener_parse(description);
    stair_string_destroy(description);
    if (!root)
        return report_error("out of memory");
    if (invocation->last[FLAG_JSON])
        print_json(root);
    else
        print_table(invocation->arena, root);
    json_object_put(root);
    return EXIT_DONE;
}
