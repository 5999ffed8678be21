// Linear attention: a state of keys by values that each step decays, writes and reads.
#ifndef STAIR_FRONTEND_TENSOR_LINEAR_ATTENTION_H
#define STAIR_FRONTEND_TENSOR_LINEAR_ATTENTION_H

#include "frontend/tensor/tensor.h"

// All are f32, and [batch, heads, steps, size] unless they say otherwise. Several heads of queries may share one of
// keys.
struct linear_attention {
    struct tensor *queries, *keys, *values;
    struct tensor *state; // [batch, heads, key size, value size]. It is replaced by the last.
    struct tensor *decay; // Logarithms, of size 1 or the keys'; or NULL.
    struct tensor *rate;  // Of size 1. Unless it is NULL, a step writes this share of the state's error at its key.
};

// What each query reads after its step.
struct tensor *tensor_linear_attention(struct linear_attention *layer);

#endif
