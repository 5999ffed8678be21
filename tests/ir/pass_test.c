// Checks the pass manager with passes made for the purpose.
#include "fixture.h"

#include "ir/builder.h"
#include "ir/pass.h"

#include <string.h>

// The manager only hands this on, so here it can count the passes that ran.
struct lower_options {
    int *runs;
};

static bool copy(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                 struct error *error) {
    (void)error;
    ++*options->runs;
    struct ir_builder builder = ir_build_main(out);
    struct ir_copier copier = ir_copier(&builder, in);
    ir_copy_contents(&copier, in->main.body);
    return true;
}

static bool forget(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                   struct error *error) {
    (void)in, (void)error;
    ++*options->runs;
    out->target = (struct ir_target){80, 1024};
    return true;
}

static bool spoil(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                  struct error *error) {
    struct ir_builder builder = ir_build_main(out);
    ir_append(&builder, (struct ir_node){.op = OP_WARP_BARRIER});
    return forget(in, out, options, error);
}

// Makes an index that is valid, but nests too deep for the parser.
static bool misprint(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                     struct error *error) {
    const struct index *n = in->symbols.items[0], *deep = n;
    struct ir_builder builder = ir_build_main(out);
    for (int i = 0; i < 200; i++)
        deep = index_mod_by(index_mul_by(deep, 1000), 997 - i);
    ir_append(&builder, (struct ir_node){OP_REQUIRE, .require = {index_list_of(n->pool, 1, &deep)}});
    return forget(in, out, options, error);
}

static bool refuse(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                   struct error *error) {
    (void)in, (void)out;
    ++*options->runs;
    return error_set(error, "no such luck");
}

static const struct ir_pass copying = {"copy", IR_GRAPH, IR_GRAPH, copy},
                            to_loop = {"to-loop", IR_GRAPH, IR_LOOP, forget},
                            to_thread = {"to-thread", IR_TILE_LEVEL, IR_THREAD, forget},
                            spoiling = {"spoil", IR_GRAPH, IR_GRAPH, spoil},
                            refusing = {"refuse", IR_GRAPH, IR_GRAPH, refuse},
                            misprinting = {"misprint", IR_GRAPH, IR_GRAPH, misprint};

static const struct {
    const struct ir_pass *passes[3];
    bool paranoid;
    int runs;
    const char *message; // NULL for success.
} cases[] = {
    {{0}, false, 0, NULL},
    {{&copying, &copying}, true, 2, NULL},
    {{&copying, &to_loop}, true, 2, NULL},
    {{&to_thread}, false, 0, "pass 'to-thread' reads the tile level, but the module is at the graph level"},
    {{&copying, &to_loop, &to_thread}, false, 0, "reads the tile level, but 'to-loop' before it writes the loop level"},
    {{&copying, &refusing, &to_loop}, false, 2, "no such luck"},
    {{&spoiling}, false, 1, "pass 'spoil' made invalid IR"},
    // Inside a level, only a paranoid pipeline looks.
    {{&spoiling, &to_loop}, false, 2, NULL},
    {{&spoiling, &to_loop}, true, 1, "'warp_barrier' cannot stand in a graph"},
    {{&misprinting}, false, 1, NULL},
    {{&misprinting}, true, 1, "pass 'misprint' made invalid IR, which is a bug in Stair: its text:"},
};

static int count_modules(const struct ir_context *context) {
    int count = 0;
    for (const struct ir_module *module = context->modules; module; module = module->next)
        count++;
    return count;
}

static void pipeline_trial(struct fixture *fixture) {
    static const char text[] = "stair.ir 1 level graph symbol n = 1..8 main {\n"
                               "%x = input : tensor<f32, [n]>\n %unused = neg %x : tensor<f32, [n]>\n output %x }";
    int runs = 0, count = 0, which = (int)((fixture->seed - 1) % COUNT_OF(cases));
    while (count < 3 && cases[which].passes[count])
        count++;
    struct error error = {0};
    struct ir_module *in = ir_parse(&fixture->context, "test.sir", text, strlen(text), &error);
    struct ir_pipeline pipeline = {cases[which].passes, count, &(struct lower_options){&runs}, cases[which].paranoid};
    const struct ir_module *out = ir_run_pipeline(in, &pipeline, &error);
    const char *message = cases[which].message;
    CHECK(fixture, message ? !out && strstr(error.message, message) : out && !error.failed, "%s", error.message);
    assert_int_equal(runs, cases[which].runs);
    assert_int_equal(in->main.body->nodes.count, 3);
    assert_int_equal(count_modules(&fixture->context), out && count ? 2 : 1);
    if (out && count) {
        assert_int_equal(out->level, cases[which].passes[count - 1]->writes);
        assert_ptr_equal(out->symbols.items[0], in->symbols.items[0]);
    }
    if (out && count && cases[which].passes[count - 1] == &copying)
        assert_int_equal(out->main.body->nodes.count, 2);
}

static void pipelines_are_checked(void **state) {
    (void)state;
    for_each_seed(COUNT_OF(cases), pipeline_trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(pipelines_are_checked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
