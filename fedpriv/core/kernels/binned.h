/* The sums of a binned model's clipped per-example errors. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A line of `table` holds one bin's outputs, then its two squared lengths, then zeros up to a whole
 * vector, then its hidden units. `head` is (output, unit). `units` is a multiple of eight. */
typedef struct {
    const float *table, *head;
    size_t outputs, units, width;
    bool softmax; /* or else the squared error */
    double head_square, clip_norm;
} Binned;

/* Add each record's errors to the lines of `table_sums` that its bins name, and to `head_sums`.
 * Returns false if there is no memory. */
bool binned_sums(
    Binned model, const int64_t *bins, size_t columns, const float *targets, size_t records,
    double *table_sums, double *head_sums);
