/* The compiled twin of models/binned/errors.py, which explains the method. Records pass one by
 * one, so each goes through the same roundings wherever it lies. */

#include "binned.h"

#include <math.h>
#include <stdlib.h>

#include "vectors.h"

enum { GATHERED = 3 }; /* vectors that are summed side by side */

INLINED float total(Vector v) {
    return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

/* In double precision, where the square of no float underflows. */
INLINED double squares(const float *values, size_t count) {
    __m256d sum = _mm256_setzero_pd();
    for (size_t i = 0; i < count; i += 4) {
        __m256d four = _mm256_cvtps_pd(_mm_loadu_ps(values + i));
        sum = _mm256_fmadd_pd(four, four, sum);
    }
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINED void add(double *restrict sums, const double *restrict terms, size_t count) {
    for (size_t i = 0; i < count; i += 4)
        _mm256_storeu_pd(sums + i, _mm256_loadu_pd(sums + i) + _mm256_loadu_pd(terms + i));
}

INLINED void output_errors(float *outputs, size_t count, float target, bool softmax) {
    if (!softmax) {
        outputs[0] -= target;
        return;
    }
    float top = outputs[0], sum = 0;
    for (size_t k = 1; k < count; k++) top = outputs[k] > top ? outputs[k] : top;
    for (size_t k = 0; k < count; k++) sum += outputs[k] = expf(outputs[k] - top);
    for (size_t k = 0; k < count; k++) outputs[k] = outputs[k] / sum - (k == (size_t)target);
}

/* Where `outputs` and `units` are constants, the loops over them unroll into registers. */
INLINED void add_records(
    Binned model, const int64_t *bins, size_t columns, const float *targets, size_t records,
    double *restrict table_sums, double *restrict head_sums, double *restrict errors,
    size_t outputs, size_t units) {
    size_t width = padded(outputs + 2) + units;
    float *levels = (float *)(errors + width), *hidden = levels + width - units;
    float *back = levels + width;
    for (size_t record = 0; record < records; record++, bins += columns) {
        for (size_t first = 0; first < width; first += GATHERED * LANES) {
            size_t count = smaller(GATHERED, (width - first) / LANES);
            Vector sums[GATHERED] = {0};
            for (size_t c = 0; c < columns; c++)
                for (size_t i = 0; i < count; i++)
                    sums[i] += AT(model.table + bins[c] * width + first + i * LANES);
            for (size_t i = 0; i < count; i++) AT(levels + first + i * LANES) = sums[i];
        }
        /* The maximum keeps a NaN in its second place. */
        for (size_t i = 0; i < units; i += LANES)
            AT(hidden + i) = _mm256_max_ps(all(0), AT(hidden + i));
        for (size_t k = 0; units && k < outputs; k++) {
            Vector sum = all(0);
            for (size_t i = 0; i < units; i += LANES)
                sum += AT(model.head + k * units + i) * AT(hidden + i);
            levels[k] += total(sum);
        }
        output_errors(levels, outputs, targets[record], model.softmax);
        for (size_t i = 0; i < units; i += LANES) {
            Vector sum = all(0);
            for (size_t k = 0; k < outputs; k++) sum += AT(model.head + k * units + i) * levels[k];
            AT(back + i) = _mm256_andnot_ps(_mm256_cmp_ps(AT(hidden + i), all(0), _CMP_LE_OQ), sum);
        }
        double error = 0, factor = 1;
        for (size_t k = 0; k < outputs; k++) error += (double)levels[k] * levels[k];
        if (isfinite(model.clip_norm)) {
            double squared =
                error * (levels[outputs] + model.head_square * squares(hidden, units)) +
                squares(back, units) * levels[outputs + 1];
            /* NaN would survive the noise and give its record away, so that record is left out. */
            if (!isfinite(squared)) continue;
            double norm = sqrt(squared);
            factor = model.clip_norm / (norm > model.clip_norm ? norm : model.clip_norm);
        }
        for (size_t k = 0; k < outputs; k++) errors[k] = factor * levels[k];
        for (size_t i = 0; i < units; i++) errors[width - units + i] = factor * back[i];
        for (size_t c = 0; c < columns; c++) {
            double *line = table_sums + bins[c] * width;
            add(line, errors, outputs);
            add(line + width - units, errors + width - units, units);
        }
        for (size_t k = 0; k < outputs; k++)
            for (size_t i = 0; i < units; i++) head_sums[k * units + i] += errors[k] * hidden[i];
    }
}

bool binned_sums(
    Binned model, const int64_t *bins, size_t columns, const float *targets, size_t records,
    double *table_sums, double *head_sums) {
    double *errors = calloc(model.width, sizeof(double) + 2 * sizeof(float));
    if (!errors) return false;
#define ADD_RECORDS(...) \
    add_records(model, bins, columns, targets, records, table_sums, head_sums, errors, __VA_ARGS__)
    if (model.outputs == 2 && model.units == 16)
        ADD_RECORDS(2, 16);
    else if (model.outputs == 2 && model.units == 0)
        ADD_RECORDS(2, 0);
    else
        ADD_RECORDS(model.outputs, model.units);
    free(errors);
    return true;
}
