// Losses, which models use to score their own outputs.
#ifndef STAIR_FRONTEND_TENSOR_LOSSES_H
#define STAIR_FRONTEND_TENSOR_LOSSES_H

#include "frontend/tensor/tensor.h"

enum loss_reduction { LOSS_NONE, LOSS_MEAN, LOSS_SUM };
// The negative log likelihood of `targets`, [batch, others...], under [batch, classes, others...]. The classes'
// `weights` and the `ignored` target may be NULL.
struct tensor *tensor_likelihood_loss(struct tensor *log_probabilities, struct tensor *targets, struct tensor *weights,
                                      const int64_t *ignored, enum loss_reduction reduction);
// The same under the log softmax of `scores`, which is never stored.
struct tensor *tensor_cross_entropy(struct tensor *scores, struct tensor *targets, struct tensor *weights,
                                    const int64_t *ignored, enum loss_reduction reduction);

#endif
