// Deals a grid's blocks, in a seeded order, to host threads.
#include "emulator/check/check.h"
#include "emulator/machine/stats.h"

#include <fenv.h>
#include <pthread.h>
#include <stdlib.h>

// A launch of fewer warp instructions than this, loops aside, is not worth starting a thread for.
enum { MAX_THREADS = 256, PARALLEL_INSTRUCTIONS = 2048 };

struct worker {
    struct block block;
    struct grid *grid;
    uint64_t turn; // of the block that it ran last
    pthread_t thread;
    bool started;
};

// Turn t runs block (t * stride + first) modulo the count.
struct grid {
    uint64_t count, stride, first;
    atomic_uint_fast64_t next_turn;
    bool counting;
};

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static void shuffle(struct grid *grid, uint64_t seed) {
    grid->first = random_next(&seed) % grid->count;
    grid->stride = random_next(&seed) % grid->count;
    while (greatest_common_divisor(grid->stride, grid->count) != 1)
        grid->stride++;
}

static void run_blocks(struct worker *worker) {
    struct grid *grid = worker->grid;
    struct block *block = &worker->block;
    block->fault = FAULT_OUT_OF_MEMORY;
    block->arena.on_exhaustion = &block->abandon;
    if (setjmp(block->abandon)) {
        atomic_store(&grid->next_turn, grid->count);
        return;
    }
    block_prepare(block);
    if (grid->counting)
        tally_prepare(block);
    while ((worker->turn = atomic_fetch_add(&grid->next_turn, 1)) < grid->count)
        block_run(block, (uint64_t)(((__uint128_t)worker->turn * grid->stride + grid->first) % grid->count));
    block->fault = FAULT_NONE;
}

// The caller's thread may flush denormals or round differently.
static void *work(void *worker) {
    fenv_t saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    run_blocks(worker);
    fesetenv(&saved);
    return NULL;
}

static int count_workers(const struct launch *launch, const struct settings *settings, uint64_t blocks) {
    uint64_t warps = (launch->block[0] * launch->block[1] * launch->block[2] + LANES - 1) / LANES;
    if (blocks < PARALLEL_INSTRUCTIONS && blocks * warps * launch->kernel->code.count < PARALLEL_INSTRUCTIONS)
        return 1;
    uint64_t threads = settings->threads < MAX_THREADS ? settings->threads : MAX_THREADS;
    return (int)(blocks < threads ? blocks : threads);
}

// Every earlier turn ran to its end, so the earliest fault does not depend on the host's timing.
static enum fault earliest_fault(const struct worker *workers, int count, struct error *report) {
    const struct worker *earliest = NULL;
    for (int i = 0; i < count; i++)
        if (workers[i].block.fault && (!earliest || workers[i].turn < earliest->turn))
            earliest = &workers[i];
    if (earliest && earliest->block.report.failed)
        error_set(report, "%s", earliest->block.report.message);
    return earliest ? earliest->block.fault : FAULT_NONE;
}

static enum fault run_workers(struct worker *workers, int count, struct stats *stats, struct error *report) {
    for (int i = 1; i < count; i++)
        workers[i].started = !pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    work(&workers[0]);
    for (int i = 1; i < count; i++)
        if (workers[i].started)
            pthread_join(workers[i].thread, NULL);
    enum fault fault = earliest_fault(workers, count, report);
    for (int i = 0; i < count; i++) {
        if (!fault && workers[i].block.tally && !stats_add(stats, &workers[i].block, i == 0))
            fault = FAULT_OUT_OF_MEMORY;
        check_global_finish_pages(&workers[i].block);
        block_release(&workers[i].block);
    }
    return fault;
}

enum fault launch_run(const struct launch *launch, const struct settings *settings, struct memory *memory,
                      struct stats *stats, struct error *report) {
    struct grid grid = {(uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2], .counting = stats};
    shuffle(&grid, settings->seed);
    int count = count_workers(launch, settings, grid.count);
    struct worker *workers = calloc(count, sizeof *workers);
    struct global_shadow *shadow = settings->check ? check_global_begin(memory) : NULL;
    enum fault fault = FAULT_OUT_OF_MEMORY;
    if (workers && (shadow || !settings->check)) {
        for (int i = 0; i < count; i++) {
            workers[i].grid = &grid;
            workers[i].block.launch = launch;
            workers[i].block.settings = settings;
            workers[i].block.memory = memory;
            workers[i].block.global_shadow = shadow;
            workers[i].block.first_stamp = memory->next_stamp;
        }
        fault = run_workers(workers, count, stats, report);
    }
    if (shadow)
        check_global_end(shadow, memory);
    free(workers);
    if (fault == FAULT_OUT_OF_MEMORY)
        error_set(report, "kernel %s: the emulator ran out of host memory", launch->kernel->name);
    return fault;
}
