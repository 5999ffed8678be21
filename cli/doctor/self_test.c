// Runs a kernel that has one hardware feature, and its plain twin that lacks it, and judges both by a known answer.
//
// Each run is a `stair run` of its own: a fault spoils a process's CUDA context, and only a kill ends a hang.
#include "cli/doctor/self_test.h"

#include "cli/doctor/child.h"
#include "cli/doctor/problem.h"
#include "cli/tolerance.h"
#include "support/process.h"
#include "support/text.h"

#include <string.h>

enum {
    CUBIN = 1 << 0,
    SPLIT_K = 1 << 1,
    CP_ASYNC = 1 << 2,
    LDMATRIX = 1 << 3,
    STMATRIX = 1 << 4,
    MMA = 1 << 5,
    WGMMA = 1 << 6,
    TMA = 1 << 7,
    SETMAXNREG = 1 << 8,
    OVERLAP = 1 << 9,
    IM2COL = 1 << 10,
    CLUSTERS = 1 << 11,
    MULTICAST = 1 << 12,
    TMA_STORE = 1 << 13,
    PING_PONG = 1 << 14,
    FP8 = 1 << 15,
    NARROW_WEIGHTS = 1 << 16,
    TCGEN05 = 1 << 17,
    BLOCK_PAIRS = 1 << 18,
    BLOCK_SCALES = 1 << 19,
    // Not compiled in, but chosen by the run.
    GRAPHS = 1 << 20,
    INSTRUCTIONS = GRAPHS - 1 - CUBIN,
};

// The name for --disable, and bytes that an artifact holds only if it uses the feature.
static const struct feature {
    unsigned bit;
    const char *name, *sign;
} features[] = {
    {CUBIN, "cubin", "\177ELF"},
    {SPLIT_K, "split-k", ".inc.u32"},
    {CP_ASYNC, "cp.async", "cp.async.commit_group"},
    {LDMATRIX, "ldmatrix", "ldmatrix.sync"},
    {STMATRIX, "stmatrix", "stmatrix.sync"},
    {MMA, "mma", "mma.sync.aligned.m"},
    {WGMMA, "wgmma", "wgmma.mma_async"},
    {TMA, "tma", "cp.async.bulk.tensor"},
    {SETMAXNREG, "setmaxnreg", "setmaxnreg."},
    {OVERLAP, "overlap", "griddepcontrol.wait"},
    {IM2COL, "im2col", ".im2col.mbarrier"},
    {CLUSTERS, "clusters", ".reqnctapercluster"},
    {MULTICAST, "multicast", ".multicast::cluster"},
    {TMA_STORE, "tma-store", ".bulk_group"},
    {PING_PONG, "ping-pong", "bar.arrive"},
    {FP8, "fp8", "e4m3"},
    {NARROW_WEIGHTS, "narrow-weights", "lop3.b32"},
    {TCGEN05, "tcgen05", "tcgen05.mma"},
    {BLOCK_PAIRS, "block-pairs", ".cta_group::2"},
    {BLOCK_SCALES, "block-scales", ".block_scale"},
};

// A kernel has the features `tested` and `beside`, and its twin only `beside`, which an earlier row has tested.
static const struct probe {
    const char *name, *kernel;
    unsigned tested, beside;
    enum problem_kind kind;
    enum dtype dtype;
    // Steers the cost model to a schedule that uses the feature.
    struct {
        const char *key, *value;
    } settings[4];
} probes[] = {
    {"cubin", "f32 product", CUBIN, 0, PROBLEM_PRODUCT, DTYPE_F32},
    {"graphs", "two f32 products", GRAPHS, 0, PROBLEM_TWO_PRODUCTS, DTYPE_F32},
    {"split-k", "f32 product", SPLIT_K, 0, PROBLEM_PRODUCT, DTYPE_F32, {{"contract.splits", "4"}}},
    {"cp.async", "f32 product", CP_ASYNC, 0, PROBLEM_PRODUCT, DTYPE_F32},
    {"mma", "f16 product", MMA, 0, PROBLEM_PRODUCT, DTYPE_F16},
    {"mma", "bf16 product", MMA, 0, PROBLEM_PRODUCT, DTYPE_BF16},
    {"mma", "tf32 product", MMA, 0, PROBLEM_TF32_PRODUCT, DTYPE_F32},
    {"mma", "i8 product", MMA, 0, PROBLEM_PRODUCT, DTYPE_I8},
    {"ldmatrix", "f16 product", LDMATRIX, MMA, PROBLEM_PRODUCT, DTYPE_F16},
    {"wgmma", "f16 product", WGMMA, 0, PROBLEM_PRODUCT, DTYPE_F16},
    {"wgmma", "bf16 product", WGMMA, 0, PROBLEM_PRODUCT, DTYPE_BF16},
    {"wgmma", "i8 product", WGMMA, 0, PROBLEM_PRODUCT, DTYPE_I8},
    {"wgmma", "f16 attention", WGMMA, 0, PROBLEM_ATTENTION, DTYPE_F16},
    {"stmatrix", "f16 product", STMATRIX, MMA | WGMMA, PROBLEM_PRODUCT, DTYPE_F16},
    {"tma", "f16 product", TMA, MMA | WGMMA, PROBLEM_PRODUCT, DTYPE_F16},
    {"tcgen05", "f16 product", TCGEN05, TMA, PROBLEM_PRODUCT, DTYPE_F16, {{"contract.rows", "128"}}},
    {"tcgen05", "bf16 product", TCGEN05, TMA, PROBLEM_PRODUCT, DTYPE_BF16, {{"contract.rows", "32"}}},
    {"tcgen05", "i8 product", TCGEN05, TMA, PROBLEM_PRODUCT, DTYPE_I8, {{"contract.loop", "tcgen05"}}},
    {"tcgen05", "f16 attention", TCGEN05, TMA, PROBLEM_ATTENTION, DTYPE_F16, {{"contract.loop", "tcgen05"}}},
    {"setmaxnreg",
     "f16 product",
     SETMAXNREG,
     MMA | WGMMA | TMA,
     PROBLEM_PRODUCT,
     DTYPE_F16,
     {{"contract.rows", "128"}, {"contract.columns", "256"}}},
    {"overlap", "two f32 products", OVERLAP, TMA, PROBLEM_TWO_PRODUCTS, DTYPE_F32},
    {"overlap", "those in a graph", OVERLAP, TMA | GRAPHS, PROBLEM_TWO_PRODUCTS, DTYPE_F32},
    {"im2col",
     "f16 convolution",
     IM2COL,
     MMA | WGMMA | TMA,
     PROBLEM_CONVOLUTION,
     DTYPE_F16,
     {{"contract.loop", "wgmma"}}},
    {"clusters",
     "f16 product",
     CLUSTERS,
     WGMMA | TCGEN05 | TMA | SPLIT_K,
     PROBLEM_PRODUCT,
     DTYPE_F16,
     {{"contract.splits", "4"}, {"contract.cluster", "4"}}},
    {"clusters",
     "f16 few queries",
     CLUSTERS,
     MMA | SPLIT_K,
     PROBLEM_FEW_QUERIES,
     DTYPE_F16,
     {{"contract.splits", "2"}, {"contract.cluster", "2"}}},
    {"multicast",
     "f16 product",
     MULTICAST,
     WGMMA | TMA | CLUSTERS,
     PROBLEM_PRODUCT,
     DTYPE_F16,
     {{"contract.splits", "1"}, {"contract.cluster", "2"}, {"sm_count", "2"}}},
    {"block-pairs",
     "f16 product",
     BLOCK_PAIRS,
     TCGEN05 | TMA | CLUSTERS | MULTICAST,
     PROBLEM_PRODUCT,
     DTYPE_F16,
     {{"contract.splits", "1"}, {"contract.cluster", "2"}, {"sm_count", "2"}}},
    {"block-pairs",
     "f16 convolution",
     BLOCK_PAIRS,
     TCGEN05 | TMA | CLUSTERS | MULTICAST | IM2COL,
     PROBLEM_CONVOLUTION,
     DTYPE_F16,
     {{"contract.splits", "1"}, {"contract.cluster", "2"}, {"contract.loop", "tcgen05"}}},
    {"block-pairs",
     "f16 attention",
     BLOCK_PAIRS,
     TCGEN05 | TMA | CLUSTERS | MULTICAST,
     PROBLEM_ATTENTION,
     DTYPE_F16,
     {{"contract.cluster", "2"}, {"contract.loop", "tcgen05"}}},
    {"tma-store",
     "f16 product",
     TMA_STORE,
     WGMMA | TCGEN05 | TMA,
     PROBLEM_PRODUCT,
     DTYPE_F16,
     {{"contract.columns", "64"}, {"contract.splits", "1"}, {"sm_count", "1"}}},
    {"ping-pong",
     "f16 product",
     PING_PONG,
     WGMMA | TMA,
     PROBLEM_PRODUCT,
     DTYPE_F16,
     {{"contract.teams", "2"}, {"sm_count", "1"}}},
    {"ping-pong",
     "f16 attention",
     PING_PONG,
     WGMMA | TMA | SETMAXNREG,
     PROBLEM_ATTENTION,
     DTYPE_F16,
     {{"contract.rows", "128"}}},
    {"fp8", "e4m3 product", FP8, MMA | WGMMA | TMA, PROBLEM_FLOAT8_PRODUCT, DTYPE_F8E4M3FN},
    {"tcgen05",
     "e4m3 product",
     TCGEN05,
     MMA | TMA | FP8,
     PROBLEM_FLOAT8_PRODUCT,
     DTYPE_F8E4M3FN,
     {{"contract.loop", "tcgen05"}}},
    {"narrow-weights", "f16 by i4", NARROW_WEIGHTS, MMA | LDMATRIX | WGMMA | TMA | STMATRIX, PROBLEM_NARROW_WEIGHTS,
     DTYPE_F16},
    {"narrow-weights", "bf16 by i4", NARROW_WEIGHTS, MMA | LDMATRIX, PROBLEM_NARROW_WEIGHTS, DTYPE_BF16},
    {"block-scales", "MXFP8 product", BLOCK_SCALES, TCGEN05 | TMA | FP8, PROBLEM_MICROSCALED, DTYPE_F8E4M3FN},
    {"block-scales", "NVFP4 product", BLOCK_SCALES, TCGEN05 | TMA | FP8, PROBLEM_MICROSCALED, DTYPE_F4E2M1},
    // All that has not failed, which also tries out the advice.
    {"together", "f16 product", INSTRUCTIONS, 0, PROBLEM_PRODUCT, DTYPE_F16},
    {"together", "f16 attention", INSTRUCTIONS, 0, PROBLEM_ATTENTION, DTYPE_F16},
};

enum file { FILE_TEXT, FILE_ARTIFACT, FILE_OUTPUT, FILE_INPUT, FILE_COUNT = FILE_INPUT + 3 };

struct self_test {
    const struct self_test_setup *setup;
    struct arena *arena;
    const char *paths[FILE_COUNT];
    unsigned faulty;
    // Some failure is no feature's.
    bool is_unexplained;
    const char *ptx_reason;
};

struct outcome {
    const char *word, *detail; // The detail is NULL unless it failed.
    const char *code;
    unsigned used;
};

static const char *names_of(struct arena *arena, unsigned set) {
    struct text names = {arena};
    for (const struct feature *feature = features; feature < features + COUNT_OF(features); feature++)
        if (set & feature->bit)
            text_format(&names, "%s%s", names.length ? "," : "", feature->name);
    return text_string(&names);
}

static bool write_problem(struct self_test *self, const struct problem *problem, struct error *error) {
    for (int i = 0; i < problem->input_count; i++)
        if (!host_tensor_write(self->arena, self->paths[FILE_INPUT + i], TENSOR_PB, &problem->inputs[i], error))
            return false;
    return file_write(self->paths[FILE_TEXT], problem->text, strlen(problem->text), error);
}

static bool compile(struct self_test *self, const struct probe *probe, unsigned allowed, struct error *error) {
    stair_compiler *compiler = NULL;
    bool has_failed = command_create_compiler(self->setup->invocation, &compiler) != EXIT_DONE ||
                      stair_compiler_set_capability(compiler, self->setup->capability) ||
                      stair_compiler_set_strip(compiler, 1) ||
                      stair_compiler_disable(compiler, names_of(self->arena, ~allowed));
    for (size_t i = 0; !has_failed && i < COUNT_OF(probe->settings) && probe->settings[i].key; i++)
        has_failed = stair_compiler_set_option(compiler, probe->settings[i].key, probe->settings[i].value);
    if (has_failed || stair_compiler_compile(compiler, self->paths[FILE_TEXT], self->paths[FILE_ARTIFACT]))
        error_set(error, "%s", stair_compiler_error(compiler));
    stair_compiler_destroy(compiler);
    return !error->failed;
}

static bool find_features(const char *artifact, unsigned *used, struct error *error) {
    struct mapped_file file = {0};
    if (!file_map(&file, artifact, error))
        return false;
    for (const struct feature *feature = features; feature < features + COUNT_OF(features); feature++)
        if (file_contains(&file, feature->sign))
            *used |= feature->bit;
    file_unmap(&file);
    return true;
}

// Takes the warning that PTX was loaded out of a run's output. Returns the reason that it gave, or NULL.
static const char *take_ptx_reason(struct arena *arena, struct child *run) {
    const char *warning = strstr(run->output, COMMAND_SLOW_START);
    if (!warning)
        return NULL;
    const char *reason = warning + strlen(COMMAND_SLOW_START), *end = reason + strcspn(reason, "\n");
    run->output = end + (*end != '\0');
    return arena_substring(arena, reason, (size_t)(end - reason));
}

static struct child run_artifact(struct self_test *self, const struct problem *problem, bool uses_graphs) {
    char program[FILE_PATH_BYTES];
    const char *arguments[16] = {process_own_program(program),
                                 "run",
                                 self->paths[FILE_ARTIFACT],
                                 "--device",
                                 self->setup->device,
                                 "--format",
                                 "pb",
                                 "-o",
                                 self->setup->folder};
    int count = 0;
    while (arguments[count])
        count++;
    for (int i = 0; i < problem->input_count; i++)
        arguments[count++] = self->paths[FILE_INPUT + i];
    arguments[count] = uses_graphs ? NULL : "--no-graphs";
    file_remove(self->paths[FILE_OUTPUT]);
    return child_run(self->arena, arguments, self->setup->seconds);
}

static bool check_answer(struct self_test *self, const struct problem *problem, struct error *error) {
    struct host_tensor output;
    double worst_l2 = 0;
    return host_tensor_read(self->arena, self->paths[FILE_OUTPUT], &output, error) &&
           compare_tensors(self->arena, &output, &problem->answer, (struct tolerance){0, problem->most_error, -1},
                           &worst_l2, error);
}

// Compiles with no more than the `allowed` features. If `wanted` names some and none is used, there is no run.
static struct outcome attempt(struct self_test *self, const struct probe *probe, const struct problem *problem,
                              unsigned allowed, unsigned wanted) {
    struct error error = {0};
    unsigned used = allowed & GRAPHS;
    if (!write_problem(self, problem, &error) || !compile(self, probe, allowed, &error) ||
        !find_features(self->paths[FILE_ARTIFACT], &used, &error))
        return (struct outcome){"NOT BUILT", arena_string(self->arena, error.message), "-", allowed};
    if (wanted && !(used & wanted))
        return (struct outcome){"not used", NULL, "-"};
    struct child run = run_artifact(self, problem, used & GRAPHS);
    const char *reason = take_ptx_reason(self->arena, &run), *code = used & CUBIN && !reason ? "cubin" : "ptx";
    if (reason && used & CUBIN)
        self->ptx_reason = self->ptx_reason ? self->ptx_reason : reason;
    if (run.ending != CHILD_SUCCEEDED)
        return (struct outcome){run.ending == CHILD_HUNG ? "HUNG" : "FAULT", run.output, code, used};
    if (!check_answer(self, problem, &error))
        return (struct outcome){"WRONG", arena_string(self->arena, error.message), code, used};
    return (struct outcome){reason && wanted == CUBIN ? "not loaded" : "ok", NULL, code, used};
}

static void print_row(const char *name, const char *kernel, const char *code, const char *own, const char *twin) {
    report_result("%-14s %-18s %-6s %-11s %s", name, kernel, code, own, twin);
}

static void print_detail(const char *label, const char *detail) {
    for (const char *line = detail; line && *line; label = "") {
        size_t length = strcspn(line, "\n");
        report_result("    %s%.*s", label, (int)length, line);
        line += length + (line[length] != '\0');
    }
}

static void try_probe(struct self_test *self, const struct probe *probe) {
    struct problem problem = problem_make(self->arena, probe->kind, probe->dtype);
    unsigned usable = ~self->faulty & ~(self->setup->is_emulator ? CUBIN : 0);
    unsigned plain = (probe->beside | CUBIN) & ~probe->tested & usable;
    // A feature with several rows is tried in each, also after one has failed.
    unsigned tested = probe->tested & (probe->tested == INSTRUCTIONS || probe->tested == CUBIN ? usable : ~0U);
    report_progress(probe->name, 0, 0);
    struct outcome own = attempt(self, probe, &problem, plain | tested, probe->tested), twin = {"-"};
    if (own.used)
        twin = attempt(self, probe, &problem, plain, 0);
    print_row(probe->name, probe->kernel, own.code, own.word, twin.word);
    print_detail("", own.detail);
    print_detail("its twin: ", twin.detail);
    if (twin.detail || (own.detail && !(own.used & probe->tested)))
        self->is_unexplained = true;
    else if (own.detail)
        self->faulty |= own.used & probe->tested;
}

static void advise(const struct self_test *self) {
    const char *names = names_of(self->arena, self->faulty);
    report_result("%s", "");
    if (self->ptx_reason)
        report_result("PTX was loaded, which makes a start slow: %s.", self->ptx_reason);
    if (names[0])
        report_result("To avoid what failed, compile with --disable %s", names);
    if (self->faulty & GRAPHS)
        report_result("To avoid CUDA graphs, run with --no-graphs");
    if (self->is_unexplained)
        report_result("A plain twin failed, and --disable cannot avoid that.");
    if (self->faulty || self->is_unexplained)
        report_result("Please put all of this output in a bug report.");
    else
        report_result("Every answer was right%s.", self->setup->is_emulator ? ", which says nothing about a GPU" : "");
}

bool self_test_run(const struct self_test_setup *setup) {
    static const char *const names[FILE_COUNT] = {"model.sir", "model.stair", "output_0.pb", "0.pb", "1.pb", "2.pb"};
    struct self_test self = {setup, setup->invocation->arena};
    for (int i = 0; i < FILE_COUNT; i++)
        self.paths[i] = arena_format(self.arena, "%s/%s", setup->folder, names[i]);
    report_result("%s", "");
    print_row("feature", "kernel", "code", "with it", "plain twin");
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        try_probe(&self, &probes[i]);
    advise(&self);
    for (int i = 0; i < FILE_COUNT; i++)
        file_remove(self.paths[i]);
    return !self.faulty && !self.is_unexplained;
}
