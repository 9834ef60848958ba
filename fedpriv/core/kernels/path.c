/* The compiled twin of attacks/membership/regression/system.py, which explains the method. */

#include "path.h"

#include <stdlib.h>
#include <string.h>

#include "loss.h"

enum { TILE = 16, TYPICAL_ROWS = 256 };

typedef struct {
    size_t records;
    Matrix inputs, levels, values, errors, gated; /* (record, ...) */
    Matrix outputs;                               /* (output, record) */
    Matrix typical;                               /* (segment, unit) */
    uint64_t *used;
    float lengths[TILE], factors[TILE];
} Tile;

static void load(Tile *tile, Path path, const float *x) {
    size_t words = (path.inputs + WORD - 1) / WORD, count = 0;
    for (size_t record = 0; record < tile->records; record++, x += path.inputs) {
        float *own = memcpy(row(tile->inputs, record), x, path.inputs * sizeof(float));
        uint8_t *used = (uint8_t *)(tile->used + record * words);
        for (size_t i = 0; i < path.inputs; i += LANES) {
            used[i / LANES] = _mm256_movemask_ps(_mm256_cmp_ps(AT(own + i), all(0), _CMP_NEQ_UQ));
            count += __builtin_popcount(used[i / LANES]);
        }
    }
    for (size_t record = 0; record < tile->records; record += LANES)
        AT(tile->lengths + record) = squares(from_row(tile->inputs, record), path.inputs);
    Strided inputs = as_is(tile->inputs);
    if (3 * count < tile->records * path.inputs) inputs.used = tile->used;
    size_t columns = (path.segments + 1) * path.units;
    Shape shape = {tile->records, path.inputs, columns};
    multiply(inputs, (Matrix){(float *)path.firsts, columns}, tile->levels, shape, false);
}

/* The errors in the middle of a segment, before they are multiplied by their `factors`. */
static void find_errors(Tile *tile, Path path, size_t segment, const int64_t *y) {
    static const int64_t rows[TILE] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    size_t units = path.units, records = tile->records;
    Matrix head = {(float *)path.heads + segment * path.outputs * (units + LANES), units + LANES};
    for (size_t record = 0; record < records; record++) {
        const float *first = row(tile->levels, record) + segment * units, *last = first + units;
        float *values = row(tile->values, record);
        for (size_t unit = 0; unit < units; unit += LANES)
            AT(values + unit) = _mm256_max_ps(all(0), (AT(first + unit) + AT(last + unit)) * 0.5f);
    }
    for (size_t record = 0; record < records; record += LANES)
        for (size_t k = 0; k < path.outputs; k++)
            AT(row(tile->outputs, k) + record) =
                row(head, k)[units] +
                dots(from_row(tile->values, record), (Matrix){row(head, k), 0}, units);
    output_errors(tile->outputs, path.outputs, y, rows, records);
    multiply(
        turned(tile->outputs), head, tile->errors, (Shape){records, path.outputs, units}, false);
    for (size_t record = 0; record < records; record++) {
        const float *values = row(tile->values, record), *errors = row(tile->errors, record);
        float *gated = row(tile->gated, record);
        for (size_t unit = 0; unit < units; unit += LANES) {
            __m256 off = _mm256_cmp_ps(AT(values + unit), all(0), _CMP_LE_OQ);
            AT(gated + unit) = _mm256_andnot_ps(off, AT(errors + unit));
        }
    }
    for (size_t record = 0; record < records; record += LANES) {
        Vector below = squares(from_row(tile->gated, record), units) * AT(tile->lengths + record);
        Vector above = column_squares((Matrix){tile->outputs.at + record, TILE}, path.outputs) *
                       (squares(from_row(tile->values, record), units) + 1);
        Vector clipping = _mm256_min_ps(all(1), path.clip_norm / _mm256_sqrt_ps(below + above));
        AT(tile->factors + record) = path.clip_norm ? clipping : all(1);
    }
}

static void add_typical(Tile *tile, Path path, size_t segment, float share) {
    for (size_t record = 0; record < tile->records; record++)
        for (size_t unit = 0; unit < path.units; unit += LANES) {
            Vector gated = AT(row(tile->gated, record) + unit) * tile->factors[record];
            AT(row(tile->typical, segment) + unit) += gated * gated * share;
        }
}

static void add_segment(
    Tile *tile, Path path, size_t segment, const float *reach, float *means, float *variances) {
    size_t units = path.units;
    const float *typical = row(tile->typical, segment);
    for (size_t record = 0; record < tile->records; record++, means += units, variances += units) {
        const float *first = row(tile->levels, record) + segment * units, *last = first + units;
        const float *errors = row(tile->errors, record);
        float *odds = row(tile->gated, record), factor = tile->factors[record];
        float walk = path.walk * reach[record], noise = path.noise * tile->lengths[record] + 1e-20f;
        float share = 1.0f / path.segments;
        for (size_t unit = 0; unit < units; unit += LANES) {
            Vector move = AT(last + unit) - AT(first + unit);
            Vector spread = move * move * (1.0f / 12) + AT(typical + unit) * walk + noise;
            Vector z = (AT(first + unit) + AT(last + unit)) * -0.85f / _mm256_sqrt_ps(spread);
            AT(odds + unit) = _mm256_min_ps(all(15), _mm256_max_ps(all(-15), z));
        }
        for (size_t unit = 0; unit < units; unit += LANES)
            AT(odds + unit) = vector_exp(AT(odds + unit));
        for (size_t unit = 0; unit < units; unit += LANES) {
            Vector error = AT(errors + unit) * factor, gated = error / (AT(odds + unit) + 1);
            AT(means + unit) += gated * share;
            AT(variances + unit) += gated * (error - gated) * share;
        }
    }
}

bool path_errors(
    Path path, const float *x, const int64_t *y, const float *reach, size_t records, float *means,
    float *variances) {
    size_t units = path.units, inputs = padded(path.inputs), levels = (path.segments + 1) * units;
    size_t floats = TILE * (inputs + levels + 3 * units + path.outputs) + path.segments * units;
    Tile tile = {.inputs = {calloc(floats, sizeof(float)), inputs}};
    tile.used = calloc(TILE * (inputs / WORD + 1), sizeof(uint64_t));
    bool fine = tile.inputs.at && tile.used;
    if (fine) {
        tile.levels = (Matrix){row(tile.inputs, TILE), levels};
        tile.values = (Matrix){row(tile.levels, TILE), units};
        tile.errors = from_row(tile.values, TILE);
        tile.gated = from_row(tile.errors, TILE);
        tile.typical = from_row(tile.gated, TILE);
        tile.outputs = (Matrix){row(tile.typical, path.segments), TILE};
        memset(means, 0, records * units * sizeof(float));
        memset(variances, 0, records * units * sizeof(float));
    }
    for (int pass = 0; fine && pass < 2; pass++) {
        size_t end = pass ? records : smaller(records, TYPICAL_ROWS);
        for (size_t done = 0; done < end; done += TILE) {
            tile.records = smaller(TILE, end - done);
            load(&tile, path, x + done * path.inputs);
            for (size_t segment = 0, at = done * units; segment < path.segments; segment++) {
                find_errors(&tile, path, segment, y + done);
                if (pass)
                    add_segment(&tile, path, segment, reach + done, means + at, variances + at);
                else
                    add_typical(&tile, path, segment, 1.0f / end);
            }
        }
    }
    free(tile.inputs.at);
    free(tile.used);
    return fine;
}
