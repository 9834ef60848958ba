/* The compiled twin of models/dense/stacked.py, which explains the method.
 *
 * A batch passes through in tiles that stay in the cache. Within a tile each record has a lane of
 * its own, and no record meets another before its gradient is clipped. Each goes through the same
 * roundings wherever it lies, so no model can make its gradient depend on the other records. */

#include "sgd.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "matrices.h"

enum { LARGEST_TILE = 96, CACHE_LINE = 64, FETCHED_AHEAD = 4 };

/* A long sum in float32 loses more than one record adds, so longer ones are taken in parts. */
enum { MOST_RECORDS_SUMMED = 4 * LARGEST_TILE, MOST_SQUARES_SUMMED = 512 };

static const float OPACUS_NORM_GUARD = 1e-6f;
static const float AMOUNT_REACH = 2, AMOUNT_STEP = 0x1p-30f; /* as in core/amounts.py */

typedef struct {
    size_t inputs, outputs;
    float *weight, *bias; /* in the model */
    /* The layer's input is followed by a 1 for the bias, and then by zeros. */
    Matrix by_unit;   /* (input, record) */
    Matrix by_record; /* the same, as (record, input) */
    Matrix errors;    /* (output, record) */
    Matrix sums;      /* (output, input) */
} Layer;

struct Network {
    size_t depth, tile;
    size_t sum_count;
    float *sums;    /* of all layers, at the start of the working memory */
    double *totals; /* the same, over the finished parts of a large batch */
    Layer layers[];
};

static Matrix take(float **memory, size_t rows, size_t columns) {
    Matrix taken = {*memory, columns};
    *memory += rows * columns;
    return taken;
}

Network *network_new(const int64_t *widths, size_t depth, float *model, size_t largest_batch) {
    size_t tile = smaller(padded(largest_batch), LARGEST_TILE), sum_count = 0, tile_count = 0;
    for (size_t l = 0; l < depth; l++) {
        sum_count += widths[l + 1] * padded(widths[l] + 1);
        tile_count += tile * (2 * padded(widths[l] + 1) + widths[l + 1]);
    }
    Network *network = calloc(1, sizeof(Network) + depth * sizeof(Layer));
    if (!network) return NULL;
    network->depth = depth;
    network->tile = tile;
    network->sum_count = sum_count;
    size_t bytes = (sum_count + tile_count) * sizeof(float);
    network->sums = aligned_alloc(sizeof(Vector), bytes);
    network->totals = calloc(largest_batch > MOST_RECORDS_SUMMED ? sum_count : 1, sizeof(double));
    if (!network->sums || !network->totals) {
        network_free(network);
        return NULL;
    }
    float *sums = memset(network->sums, 0, bytes), *memory = sums + sum_count;
    for (size_t l = 0; l < depth; l++) {
        Layer *layer = &network->layers[l];
        size_t inputs = layer->inputs = widths[l], outputs = layer->outputs = widths[l + 1];
        layer->weight = model;
        layer->bias = model + outputs * inputs;
        model = layer->bias + outputs;
        layer->by_unit = take(&memory, padded(inputs + 1), tile);
        layer->by_record = take(&memory, tile, padded(inputs + 1));
        layer->errors = take(&memory, outputs, tile);
        layer->sums = take(&sums, outputs, padded(inputs + 1));
        for (size_t record = 0; record < tile; record++) {
            layer->by_unit.at[inputs * tile + record] = 1;
            layer->by_record.at[record * layer->by_record.down + inputs] = 1;
        }
    }
    return network;
}

void network_free(Network *network) {
    free(network->sums);
    free(network->totals);
    free(network);
}

static void gather(Layer *first, Table table, const int64_t *rows, size_t records) {
    size_t bytes = first->inputs * sizeof(float);
    for (size_t record = 0; record < records; record++) {
        if (record + FETCHED_AHEAD < records) {
            const char *next = (const char *)table.x + rows[record + FETCHED_AHEAD] * bytes;
            for (size_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(next + at);
        }
        float *place = first->by_record.at + record * first->by_record.down;
        memcpy(place, table.x + rows[record] * first->inputs, bytes);
    }
    transpose(first->by_record, first->by_unit, records, first->inputs);
}

/* Leaves the logits in the last layer's errors. */
static void forward(Network *network, size_t records) {
    for (size_t l = 0; l < network->depth; l++) {
        Layer *layer = &network->layers[l];
        bool last = l + 1 == network->depth;
        Matrix out = last ? layer->errors : layer[1].by_unit;
        Strided weight = {layer->weight, layer->inputs, 1};
        Shape shape = {layer->outputs, layer->inputs, records};
        multiply(weight, layer->by_unit, out, shape, false);
        /* The maximum keeps a NaN in its second place, as torch's ReLU does. */
        Vector least = all(last ? -INFINITY : 0);
        for (size_t unit = 0; unit < shape.rows; unit++) {
            Vector bias = all(layer->bias[unit]);
            float *values = out.at + unit * out.down;
            for (size_t record = 0; record < records; record += LANES)
                AT(values + record) = _mm256_max_ps(least, AT(values + record) + bias);
        }
        if (!last) transpose(out, layer[1].by_record, layer->outputs, records);
    }
}

/* Turns the logits into the cross-entropy's gradient: the softmax, less 1 at the label. A single
 * output is an amount, under half the squared error. */
static void output_errors(Layer *last, Table table, const int64_t *rows, size_t records) {
    size_t classes = last->outputs, down = last->errors.down;
    if (classes == 1) {
        for (size_t record = 0; record < records; record++) {
            float target = (float)table.y[rows[record]] * AMOUNT_STEP;
            last->errors.at[record] -= fminf(fmaxf(target, -AMOUNT_REACH), AMOUNT_REACH);
        }
        return;
    }
    for (size_t record = 0; record < records; record += LANES) {
        float *logits = last->errors.at + record;
        Vector top = AT(logits), total = all(0);
        for (size_t k = 1; k < classes; k++) top = _mm256_max_ps(top, AT(logits + k * down));
        for (size_t k = 0; k < classes; k++)
            total += AT(logits + k * down) = vector_exp(AT(logits + k * down) - top);
        for (size_t k = 0; k < classes; k++) AT(logits + k * down) /= total;
    }
    for (size_t record = 0; record < records; record++)
        last->errors.at[table.y[rows[record]] * down + record] -= 1;
}

static void backward(Network *network, size_t records) {
    for (Layer *layer = &network->layers[network->depth - 1]; layer > network->layers; layer--) {
        Matrix below = layer[-1].errors, inputs = layer->by_unit;
        Strided weight = {layer->weight, 1, layer->inputs};
        Shape shape = {layer->inputs, layer->outputs, records};
        multiply(weight, layer->errors, below, shape, false);
        for (size_t unit = 0; unit < shape.rows; unit++) {
            float *errors = below.at + unit * below.down, *values = inputs.at + unit * inputs.down;
            for (size_t record = 0; record < records; record += LANES) {
                __m256 off = _mm256_cmp_ps(AT(values + record), all(0), _CMP_LE_OQ);
                AT(errors + record) = _mm256_andnot_ps(off, AT(errors + record));
            }
        }
    }
}

/* For eight records, `plus` and the sum of their squares over `units`. */
INLINED Vector squares(Matrix values, size_t units, size_t record, float plus) {
    const float *at = values.at + record;
    Vector total = all(plus);
    for (size_t done = 0; done < units; done += MOST_SQUARES_SUMMED) {
        size_t left = smaller(units - done, MOST_SQUARES_SUMMED);
        __m256 sums[4] = {0}; /* four, so that none waits for the last */
        for (; left >= 4; left -= 4)
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++, at += values.down)
                sums[i] = _mm256_fmadd_ps(AT(at), AT(at), sums[i]);
        for (; left; left--, at += values.down) sums[0] = _mm256_fmadd_ps(AT(at), AT(at), sums[0]);
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    return total;
}

/* Of eight records' whole gradients. */
INLINED Vector squared_norms(const Network *network, size_t record) {
    Vector total = all(0);
    for (const Layer *layer = network->layers; layer < network->layers + network->depth; layer++) {
        /* An error's square counts as at least the smallest float, so it cannot underflow. */
        Vector errors = squares(layer->errors, layer->outputs, record, layer->outputs * FLT_MIN);
        total += errors * squares(layer->by_unit, layer->inputs, record, 1);
    }
    return total;
}

static void clip(Network *network, size_t records, float clip_norm) {
    for (size_t record = 0; record < records; record += LANES) {
        Vector squared = squared_norms(network, record);
        Vector norms = _mm256_sqrt_ps(squared) + OPACUS_NORM_GUARD;
        Vector factors = _mm256_min_ps(clip_norm / norms, all(1));
        /* NaN would survive the noise and give its record away, so that record counts as zero. */
        __m256 finite = _mm256_cmp_ps(squared, all(INFINITY), _CMP_LT_OQ);
        int broken = ~_mm256_movemask_ps(finite) & 0xFF;
        for (Layer *layer = network->layers; layer < network->layers + network->depth; layer++) {
            Matrix errors = layer->errors, inputs = layer->by_record;
            for (size_t unit = 0, units = layer->outputs; unit < units; unit++) {
                float *at = errors.at + unit * errors.down + record;
                AT(at) = _mm256_and_ps(finite, AT(at) * factors);
            }
            for (size_t lane = 0; broken >> lane; lane++) {
                float *values = inputs.at + (record + lane) * inputs.down;
                if (broken >> lane & 1) memset(values, 0, layer->inputs * sizeof(float));
            }
        }
    }
}

/* The lanes beyond `records` hold leftovers, which no sum reads. */
static void add_gradients(Network *network, size_t records) {
    for (Layer *layer = network->layers; layer < network->layers + network->depth; layer++) {
        Strided errors = {layer->errors.at, layer->errors.down, 1};
        Shape shape = {layer->outputs, records, layer->inputs + 1};
        multiply(errors, layer->by_record, layer->sums, shape, true);
    }
}

static void set_sums_aside(Network *network) {
    for (size_t i = 0; i < network->sum_count; i++) {
        network->totals[i] += network->sums[i];
        network->sums[i] = 0;
    }
}

static void take_sums_back(Network *network) {
    for (size_t i = 0; i < network->sum_count; i++) {
        network->sums[i] = (float)(network->totals[i] + network->sums[i]);
        network->totals[i] = 0;
    }
}

/* Gradients are added to the noise before they touch a weight. Otherwise a large weight would
 * round the noise away and keep a trace of the bare gradient. */
INLINED void move(
    float *restrict weights, const float *restrict sums, const float *restrict noise, size_t count,
    float step_size) {
    for (size_t i = 0; i < count; i++) weights[i] -= step_size * (sums[i] + (noise ? noise[i] : 0));
}

static void apply_sums(Network *network, const float *noise, float step_size) {
    const float *model = network->layers->weight;
    for (Layer *layer = network->layers; layer < network->layers + network->depth; layer++) {
        for (size_t unit = 0; unit < layer->outputs; unit++) {
            float *weights = layer->weight + unit * layer->inputs, *bias = layer->bias + unit;
            const float *sums = layer->sums.at + unit * layer->sums.down;
            move(weights, sums, noise ? noise + (weights - model) : NULL, layer->inputs, step_size);
            move(bias, sums + layer->inputs, noise ? noise + (bias - model) : NULL, 1, step_size);
        }
    }
    memset(network->sums, 0, network->sum_count * sizeof(float));
}

void network_step(
    Network *network, Rule rule, Table table, const int64_t *batch, size_t size,
    const float *noise) {
    for (size_t done = 0; done < size; done += network->tile) {
        size_t records = smaller(network->tile, size - done);
        if (done && done % MOST_RECORDS_SUMMED == 0) set_sums_aside(network);
        gather(network->layers, table, batch + done, records);
        forward(network, records);
        output_errors(&network->layers[network->depth - 1], table, batch + done, records);
        backward(network, records);
        if (rule.clips) clip(network, records, rule.clip_norm);
        add_gradients(network, records);
    }
    if (size > MOST_RECORDS_SUMMED) take_sums_back(network);
    apply_sums(network, noise, rule.step_size);
}
