/* A record's first-layer error along a round's path, for a network with one hidden layer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `units` is a multiple of eight. */
typedef struct {
    const float *firsts; /* (input, knot, unit), where one input is the bias's */
    const float *heads;  /* (segment, output, unit), then the bias and zeros up to a whole vector */
    size_t inputs, segments, units, outputs;
    float clip_norm; /* or 0 */
    float walk, noise;
} Path;

/* Fill `means` and `variances`, as (record, unit). Returns false if there is no memory. */
bool path_errors(
    Path path, const float *x, const int64_t *y, const float *reach, size_t records, float *means,
    float *variances);
