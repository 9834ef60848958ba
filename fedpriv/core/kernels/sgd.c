/* The compiled twin of models/dense/stacked.py, which explains the method.
 *
 * A batch passes through in tiles that stay in the cache. Within a tile each record has a row of
 * its own, and no record meets another before its gradient is clipped. Each goes through the same
 * roundings wherever it lies, so no model can make its gradient depend on the other records. */

#include "sgd.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "loss.h"

enum { LARGEST_TILE = WORD, CACHE_LINE = 64, FETCHED_AHEAD = 8, SAMPLED_ROWS = 32 };

/* A long sum in float32 loses more than one record adds, so longer ones are taken in parts. */
enum { MOST_RECORDS_SUMMED = 384 };

static const float OPACUS_NORM_GUARD = 1e-6f;

/* The bias is the weight of one more input, which is 1. Zeros fill up the last vector.
 *
 * Vectors run along a hidden layer's units. The last layer has too few, so there they run along
 * the records and the inputs, and its errors and sums are the transposes of a hidden layer's. */
typedef struct {
    size_t inputs, outputs;
    size_t start;      /* of its parameters in the model */
    Matrix weights;    /* (output, input) */
    Matrix values;     /* (record, input) */
    Matrix errors;     /* (record, output) */
    Matrix sums;       /* (input, output) */
    Matrix transposed; /* a hidden layer's weights, as (input, output) */
    Matrix gradient;   /* the sums, as (output, input) */
} Layer;

struct Network {
    size_t tile;
    size_t sum_count;
    float *sums;    /* of all layers, at the start of the working memory */
    double *totals; /* the same, over the finished parts of a large batch */
    bool sparse;    /* whether to skip the zeros among the inputs, which changes no result */
    size_t words;   /* of bits, for one record's inputs */
    uint64_t *by_record, *by_input;
    Layer *last;
    Layer layers[];
};

static Matrix take(float *memory, size_t *used, size_t rows, size_t columns) {
    /* Rows a large power of two apart would all compete for the same few cache lines. */
    Matrix taken = {memory ? memory + *used : NULL, columns + (columns % 128 ? 0 : 2 * LANES)};
    *used += padded(rows * taken.down / 2) * 2; /* whole cache lines */
    return taken;
}

/* Places the matrices in `memory`, and returns how many floats they take. NULL only counts. */
static size_t lay_out(Network *network, float *memory) {
    size_t used = 0, tile = network->tile;
    for (Layer *layer = network->layers; layer <= network->last; layer++) {
        size_t inputs = padded(layer->inputs + 1);
        layer->sums = layer < network->last ? take(memory, &used, inputs, padded(layer->outputs))
                                            : take(memory, &used, layer->outputs, inputs);
    }
    network->sum_count = used;
    for (Layer *layer = network->layers; layer <= network->last; layer++) {
        size_t inputs = padded(layer->inputs + 1), outputs = padded(layer->outputs);
        bool hidden = layer < network->last;
        layer->weights = take(memory, &used, hidden ? outputs : layer->outputs, inputs);
        layer->values = take(memory, &used, tile, inputs);
        layer->errors = take(memory, &used, hidden ? tile : outputs, hidden ? outputs : tile);
        layer->transposed = take(memory, &used, hidden ? inputs : 0, outputs);
        layer->gradient = hidden ? take(memory, &used, outputs, inputs) : layer->sums;
    }
    return used;
}

static bool mostly_zeros(Table table, size_t inputs) {
    size_t cells = smaller(table.rows, SAMPLED_ROWS) * inputs, used = 0;
    for (size_t i = 0; i < cells; i++) used += table.x[i] != 0;
    return 3 * used < cells;
}

Network *network_new(
    const int64_t *widths, size_t depth, const float *model, Table table, size_t largest_batch) {
    Network *network = calloc(1, sizeof(Network) + depth * sizeof(Layer));
    if (!network) return NULL;
    size_t tile = network->tile = smaller(padded(largest_batch), LARGEST_TILE);
    network->last = &network->layers[depth - 1];
    for (size_t l = 0, start = 0; l < depth; start += widths[l + 1] * (widths[l] + 1), l++)
        network->layers[l] = (Layer){.inputs = widths[l], .outputs = widths[l + 1], .start = start};
    size_t lines = lay_out(network, NULL) * sizeof(float) / CACHE_LINE + 1;
    network->sums = aligned_alloc(CACHE_LINE, lines * CACHE_LINE);
    size_t totals = largest_batch > MOST_RECORDS_SUMMED ? network->sum_count : 1;
    network->totals = calloc(totals, sizeof(double));
    network->sparse = depth > 1 && mostly_zeros(table, widths[0]);
    size_t words = network->words = widths[0] / WORD + 1;
    network->by_record = calloc(2 * WORD * words, sizeof(uint64_t));
    network->by_input = network->by_record + WORD * words;
    if (!network->sums || !network->totals || !network->by_record) {
        network_free(network);
        return NULL;
    }
    lay_out(network, memset(network->sums, 0, lines * CACHE_LINE));
    for (Layer *layer = network->layers; layer <= network->last; layer++) {
        const float *weights = model + layer->start,
                    *bias = weights + layer->outputs * layer->inputs;
        for (size_t unit = 0; unit < layer->outputs; unit++, weights += layer->inputs) {
            memcpy(row(layer->weights, unit), weights, layer->inputs * sizeof(float));
            row(layer->weights, unit)[layer->inputs] = bias[unit];
        }
        for (size_t record = 0; record < tile; record++)
            row(layer->values, record)[layer->inputs] = 1;
    }
    return network;
}

void network_store(const Network *network, float *model) {
    for (const Layer *layer = network->layers; layer <= network->last; layer++) {
        float *weights = model + layer->start, *bias = weights + layer->outputs * layer->inputs;
        for (size_t unit = 0; unit < layer->outputs; unit++, weights += layer->inputs) {
            memcpy(weights, row(layer->weights, unit), layer->inputs * sizeof(float));
            bias[unit] = row(layer->weights, unit)[layer->inputs];
        }
    }
}

void network_free(Network *network) {
    free(network->by_record);
    free(network->sums);
    free(network->totals);
    free(network);
}

static void transpose_weights(Network *network) {
    for (Layer *layer = network->layers; layer < network->last; layer++)
        transpose(layer->weights, layer->transposed, layer->outputs, layer->inputs + 1);
    if (!network->sparse) return;
    /* Zero times an infinite weight is not zero. */
    const Layer *first = network->layers;
    __m256 lost = all(0);
    for (size_t i = 0; i < first->outputs * first->weights.down; i += LANES)
        lost = _mm256_or_ps(lost, AT(first->weights.at + i) - AT(first->weights.at + i));
    network->sparse = _mm256_testz_si256((__m256i)lost, (__m256i)lost);
}

/* `rows` goes on for `known` records, of which the tile takes the first. */
static void gather(
    Network *network, Table table, const int64_t *rows, size_t records, size_t known) {
    Layer *first = network->layers;
    size_t bytes = first->inputs * sizeof(float);
    for (size_t record = 0; record < records; record++) {
        if (record + FETCHED_AHEAD < known) {
            const char *next = (const char *)table.x + rows[record + FETCHED_AHEAD] * bytes;
            for (size_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(next + at);
            __builtin_prefetch(next + bytes - 1);
            __builtin_prefetch(table.y + rows[record + FETCHED_AHEAD]);
        }
        memcpy(row(first->values, record), table.x + rows[record] * first->inputs, bytes);
    }
}

/* Marks the tile's inputs that are not zero, as most of a one-hot record's are. */
static void mark_used(Network *network, size_t records) {
    const Layer *first = network->layers;
    uint8_t *by_record = (uint8_t *)network->by_record, flags[WORD] = {0};
    for (size_t start = 0; start <= first->inputs; start += LANES) {
        for (size_t record = 0; record < records; record++) {
            Vector values = AT(row(first->values, record) + start);
            flags[record] = _mm256_movemask_ps(_mm256_cmp_ps(values, all(0), _CMP_NEQ_UQ));
            by_record[record * network->words * sizeof(uint64_t) + start / LANES] = flags[record];
        }
        __m256i early = (__m256i)AT(flags), late = (__m256i)AT(flags + WORD / 2);
        for (int bit = 0; bit < LANES; bit++) {
            uint32_t low = _mm256_movemask_epi8(_mm256_slli_epi16(early, 7 - bit));
            uint32_t high = _mm256_movemask_epi8(_mm256_slli_epi16(late, 7 - bit));
            network->by_input[start + bit] = (uint64_t)high << 32 | low;
        }
    }
}

/* Leaves the logits in the last layer's errors. */
static void forward(Network *network, size_t records) {
    for (Layer *layer = network->layers; layer < network->last; layer++) {
        Matrix out = layer[1].values;
        size_t units = layer->outputs;
        Shape shape = {records, layer->inputs + 1, units};
        Strided inputs = as_is(layer->values);
        if (network->sparse && layer == network->layers) inputs.used = network->by_record;
        multiply(inputs, layer->transposed, out, shape, false);
        for (size_t record = 0; record < records; record++) {
            float *values = row(out, record);
            /* The maximum keeps a NaN in its second place, as torch's ReLU does. */
            for (size_t unit = 0; unit < units; unit += LANES)
                AT(values + unit) = _mm256_max_ps(all(0), AT(values + unit));
            values[units] = 1;
        }
    }
    const Layer *last = network->last;
    for (size_t record = 0; record < records; record += LANES)
        for (size_t k = 0; k < last->outputs; k++)
            AT(row(last->errors, k) + record) = dots(
                from_row(last->values, record), (Matrix){row(last->weights, k), 0},
                last->inputs + 1);
}

static void backward(Network *network, size_t records) {
    for (Layer *layer = network->last; layer > network->layers; layer--) {
        Matrix below = layer[-1].errors;
        size_t units = layer->inputs;
        Strided errors = layer == network->last ? turned(layer->errors) : as_is(layer->errors);
        multiply(errors, layer->weights, below, (Shape){records, layer->outputs, units}, false);
        for (size_t record = 0; record < records; record++) {
            float *own = row(below, record), *values = row(layer->values, record);
            if (units % LANES) own[units] = 0; /* the bias is no unit of the layer below */
            for (size_t unit = 0; unit < units; unit += LANES) {
                __m256 off = _mm256_cmp_ps(AT(values + unit), all(0), _CMP_LE_OQ);
                AT(own + unit) = _mm256_andnot_ps(off, AT(own + unit));
            }
        }
    }
}

/* Of eight records' whole gradients. */
INLINED Vector squared_norms(const Network *network, size_t record) {
    Vector total = all(0);
    for (const Layer *layer = network->layers; layer <= network->last; layer++) {
        /* An error's square counts as at least the smallest float, so it cannot underflow. */
        Vector errors = all(layer->outputs * FLT_MIN);
        if (layer < network->last) {
            errors += squares(from_row(layer->errors, record), layer->outputs);
        } else {
            errors += column_squares(
                (Matrix){layer->errors.at + record, layer->errors.down}, layer->outputs);
        }
        total += errors * squares(from_row(layer->values, record), layer->inputs + 1);
    }
    return total;
}

static void leave_out(Network *network, size_t record) {
    for (Layer *layer = network->layers; layer <= network->last; layer++) {
        memset(row(layer->values, record), 0, layer->inputs * sizeof(float));
        if (layer < network->last)
            memset(row(layer->errors, record), 0, layer->errors.down * sizeof(float));
        else
            for (size_t k = 0; k < layer->outputs; k++) row(layer->errors, k)[record] = 0;
    }
}

static void clip(Network *network, size_t records, float clip_norm) {
    for (size_t record = 0; record < records; record += LANES) {
        Vector squared = squared_norms(network, record);
        Vector norms = _mm256_sqrt_ps(squared) + OPACUS_NORM_GUARD;
        Vector factors = _mm256_min_ps(clip_norm / norms, all(1));
        for (size_t k = 0; k < network->last->outputs; k++)
            AT(row(network->last->errors, k) + record) *= factors;
        for (Layer *layer = network->layers; layer < network->last; layer++)
            for (size_t lane = 0; lane < LANES; lane++) {
                float *errors = row(layer->errors, record + lane), factor = factors[lane];
                for (size_t unit = 0, units = layer->outputs; unit < units; unit += LANES)
                    AT(errors + unit) *= factor;
            }
        /* NaN would survive the noise and give its record away, so that record counts as zero. */
        int finite = _mm256_movemask_ps(_mm256_cmp_ps(squared, all(INFINITY), _CMP_LT_OQ));
        for (int broken = ~finite & 0xFF; broken; broken &= broken - 1)
            leave_out(network, record + __builtin_ctz(broken));
    }
}

/* The rows beyond `records` hold leftovers, which no sum reads. */
static void add_gradients(Network *network, size_t records) {
    for (Layer *layer = network->layers; layer < network->last; layer++) {
        Shape shape = {layer->inputs + 1, records, layer->outputs};
        Strided inputs = turned(layer->values);
        if (network->sparse && layer == network->layers) inputs.used = network->by_input;
        multiply(inputs, layer->errors, layer->sums, shape, true);
    }
    const Layer *last = network->last;
    Shape shape = {last->outputs, records, last->inputs + 1};
    multiply(as_is(last->errors), last->values, last->sums, shape, true);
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
    for (Layer *layer = network->layers; layer <= network->last; layer++) {
        size_t inputs = layer->inputs, biases = layer->start + layer->outputs * inputs;
        if (layer < network->last)
            transpose(layer->sums, layer->gradient, inputs + 1, layer->outputs);
        for (size_t unit = 0; unit < layer->outputs; unit++) {
            float *weights = row(layer->weights, unit), *sums = row(layer->gradient, unit);
            size_t start = layer->start + unit * inputs;
            move(weights, sums, noise ? noise + start : NULL, inputs, step_size);
            move(
                weights + inputs, sums + inputs, noise ? noise + biases + unit : NULL, 1,
                step_size);
        }
    }
    memset(network->sums, 0, network->sum_count * sizeof(float));
}

void network_step(
    Network *network, Rule rule, Table table, const int64_t *batch, size_t size,
    const float *noise) {
    transpose_weights(network);
    for (size_t done = 0; done < size; done += network->tile) {
        size_t records = smaller(network->tile, size - done);
        if (done && done % MOST_RECORDS_SUMMED == 0) set_sums_aside(network);
        gather(network, table, batch + done, records, size - done);
        if (network->sparse) mark_used(network, records);
        forward(network, records);
        output_errors(
            network->last->errors, network->last->outputs, table.y, batch + done, records);
        backward(network, records);
        if (rule.clips) clip(network, records, rule.clip_norm);
        add_gradients(network, records);
    }
    if (size > MOST_RECORDS_SUMMED) take_sums_back(network);
    apply_sums(network, noise, rule.step_size);
}
