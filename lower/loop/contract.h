// What the parts of the contract schedule share: GEMM and implicit-GEMM convolution, with interchangeable main loops.
#ifndef STAIR_LOWER_LOOP_CONTRACT_H
#define STAIR_LOWER_LOOP_CONTRACT_H

#include "lower/loop/tiler.h"

// One of the two operands. Its tile has the M or N group for rows and the K group for columns.
struct factor {
    const struct ir_node *load;
    bool rounds;   // To tf32, after loading.
    int axis;      // Of the tile, along which memory is contiguous.
    int run;       // The widest copy, in elements.
    bool is_plain; // Strided and unguarded, in 16-byte pieces: TMA could load it.
    // If plain, its tensor map, and the batch variables that are the map's third and later coordinates.
    const struct index *base;
    const struct index_list *sizes, *strides, *planes;
};

struct contraction {
    const struct ir_node *dot;
    enum dtype dtype;
    struct axis_group batch, free[2], depth;
    struct factor factors[2];
};

struct contract_config {
    enum main_loop loop;
    struct point tile, warps;
    int depth; // Of one step.
    int stages, splits;
    bool tma;
};

// The work of one block on one output tile.
struct contract_job {
    const struct index *batch, *tile[2];
    const struct index *first_step, *steps; // Along K.
    const struct index *ring_start;         // How many steps the ring has already seen.
};

struct contract_schedule {
    struct tiler *tiler;
    struct contraction problem;
    struct contract_config config;
    struct ir_node *ring, *maps[2];
    struct ir_node *product; // The finished tile, while the epilogue is evaluated.
};

// contract_match.c
bool contract_match(const struct tiler *tiler, struct contraction *problem);

// contract_choose.c
struct contract_config contract_choose(const struct tiler *tiler, const struct contraction *problem);
// Whether the accumulators need more registers than a block's even share.
bool contract_needs_register_budgets(const struct contract_config *config);

// contract_loops.c
struct layout contract_accumulator_layout(const struct contract_config *config);
// Declares the ring and any tensor maps.
void contract_declare_ring(struct contract_schedule *self);
// The TMA producer's side of a job.
void contract_produce(struct contract_schedule *self, const struct contract_job *job);
// Runs the main loop, and gives the accumulators.
struct ir_node *contract_accumulate(struct contract_schedule *self, const struct contract_job *job);

#endif
