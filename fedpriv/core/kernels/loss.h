/* The gradient of a loss at the outputs. */
#pragma once

#include <math.h>

#include "matrices.h"

static const float OUTPUT_LIMIT = 2, STEP = 0x1p-30f; /* as in core/continuous_target.py */

/* Turns the logits, as (class, record), into the cross-entropy's gradient: the softmax, less 1 at
 * the label. A single output is a continuous target, under half the squared error. */
static inline void output_errors(
    Matrix errors, size_t classes, const int64_t *y, const int64_t *rows, size_t records) {
    size_t down = errors.down;
    if (classes == 1) {
        for (size_t record = 0; record < records; record++) {
            float target = (float)y[rows[record]] * STEP;
            errors.at[record] -= fminf(fmaxf(target, -OUTPUT_LIMIT), OUTPUT_LIMIT);
        }
        return;
    }
    for (size_t record = 0; record < records; record += LANES) {
        float *logits = errors.at + record;
        Vector top = AT(logits), total = all(0);
        for (size_t k = 1; k < classes; k++) top = _mm256_max_ps(top, AT(logits + k * down));
        for (size_t k = 0; k < classes; k++)
            total += AT(logits + k * down) = vector_exp(AT(logits + k * down) - top);
        for (size_t k = 0; k < classes; k++) AT(logits + k * down) /= total;
    }
    for (size_t record = 0; record < records; record++)
        errors.at[y[rows[record]] * down + record] -= 1;
}
