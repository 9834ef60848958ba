/* One step of SGD on a dense network, with each record's gradient clipped exactly. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const float *x; /* (rows, inputs) */
    const int64_t *y;
    size_t rows;
} Table;

typedef struct {
    float step_size;
    bool clips;
    float clip_norm;
} Rule;

typedef struct Network Network;

/* A copy of `model` with its working memory, or NULL if there is none. `widths` runs from the
 * inputs to the classes, and has `depth` + 1 entries. */
Network *network_new(
    const int64_t *widths, size_t depth, const float *model, Table table, size_t largest_batch);

void network_store(const Network *network, float *model);

void network_free(Network *network);

/* Move the model by the batch's gradients plus `noise`, which may be NULL. */
void network_step(
    Network *network, Rule rule, Table table, const int64_t *batch, size_t size,
    const float *noise);
