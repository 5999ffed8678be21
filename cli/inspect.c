// `stair inspect`: prints the runtime's description of an artifact, as JSON or as a table.
#include "cli/command.h"

#include "support/text.h"

#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <string.h>

static const char *string_at(json_object *object, const char *key) {
    return json_object_get_string(json_object_object_get(object, key));
}

static int64_t number_at(json_object *object, const char *key) {
    return json_object_get_int64(json_object_object_get(object, key));
}

// NULL past the end of the list.
static json_object *item_at(json_object *object, const char *key, size_t index) {
    return json_object_array_get_idx(json_object_object_get(object, key), index);
}

static const char *join(struct arena *arena, json_object *object, const char *key, size_t most) {
    struct text text = {.arena = arena};
    size_t count = json_object_array_length(json_object_object_get(object, key));
    for (size_t i = 0; i < count && i < most; i++)
        text_format(&text, "%s%s", i ? ", " : "", json_object_get_string(item_at(object, key, i)));
    if (count > most)
        text_format(&text, " and %zu more", count - most);
    return text_string(&text);
}

static void print_tensors(struct arena *arena, json_object *model, const char *key, const char *label) {
    json_object *tensor = NULL;
    for (size_t i = 0; (tensor = item_at(model, key, i)); i++)
        report_result("%-7s %s: %s[%s]", label, string_at(tensor, "name"), string_at(tensor, "dtype"),
                      join(arena, tensor, "shape", SIZE_MAX));
}

static int column_width(json_object *variant, const char *key) {
    size_t width = strlen("schedule");
    json_object *kernel = NULL;
    for (size_t i = 0; (kernel = item_at(variant, "kernels", i)); i++)
        width = strlen(string_at(kernel, key)) > width ? strlen(string_at(kernel, key)) : width;
    return (int)width;
}

static void print_variant(struct arena *arena, json_object *variant) {
    report_result("\n%s: %" PRId64 " launches, %" PRId64 " bytes of weights, %" PRId64 " bytes of workspace",
                  string_at(variant, "arch"), number_at(variant, "launches"), number_at(variant, "weight_bytes"),
                  number_at(variant, "workspace_bytes"));
    int name_width = column_width(variant, "name"), schedule_width = column_width(variant, "schedule");
    if (item_at(variant, "kernels", 0))
        report_result("  %-*s  %-*s  launches  threads  registers  shared  spills  sources", name_width, "kernel",
                      schedule_width, "schedule");
    json_object *kernel = NULL;
    for (size_t i = 0; (kernel = item_at(variant, "kernels", i)); i++) {
        // Only ptxas knows the registers and the spills.
        bool is_assembled = number_at(kernel, "cubin_bytes") > 0;
        report_result("  %-*s  %-*s  %8s  %7s  %9s  %6s  %6s  %s", name_width, string_at(kernel, "name"),
                      schedule_width, string_at(kernel, "schedule"), string_at(kernel, "launches"),
                      string_at(kernel, "threads"), is_assembled ? string_at(kernel, "registers") : "-",
                      string_at(kernel, "shared_bytes"), is_assembled ? string_at(kernel, "spill_bytes") : "-",
                      join(arena, kernel, "sources", 3));
    }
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
    const int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    if (invocation->last[FLAG_JSON])
        puts(json_object_to_json_string_ext(root, style));
    else
        print_table(invocation->arena, root);
    json_object_put(root);
    return EXIT_DONE;
}
