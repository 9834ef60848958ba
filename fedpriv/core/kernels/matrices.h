/* Products and transposes of matrices that fit in the cache. BLAS would first repack both
 * factors, which at these sizes costs a good part of the product itself. */
#pragma once

#include <stdbool.h>

#include "vectors.h"

/* Element (i, j) is at[i * down + j * across]. */
typedef struct {
    const float *at;
    size_t down, across;
} Strided;

/* Element (i, j) is at[i * down + j]. Each row has room for whole vectors. */
typedef struct {
    float *at;
    size_t down;
} Matrix;

typedef struct {
    size_t rows, inner, columns;
} Shape;

/* Twelve sums, three vectors and one factor fill the sixteen registers. */
enum { BLOCK_ROWS = 4, BLOCK_VECTORS = 3 };

/* `rows` and `vectors` are constants wherever this is inlined, so only the inner loop remains. */
INLINED void multiply_block(
    Strided left, Matrix right, Matrix out, size_t inner, bool add, int rows, int vectors) {
    __m256 sums[BLOCK_ROWS][BLOCK_VECTORS];
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 3
        for (int j = 0; j < vectors; j++) sums[i][j] = all(0);
    for (size_t k = 0; k < inner; k++, left.at += left.across, right.at += right.down) {
#pragma GCC unroll 4
        for (int i = 0; i < rows; i++) {
            Vector factor = all(left.at[i * left.down]);
#pragma GCC unroll 3
            for (int j = 0; j < vectors; j++)
                sums[i][j] = _mm256_fmadd_ps(factor, AT(right.at + j * LANES), sums[i][j]);
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 3
        for (int j = 0; j < vectors; j++) {
            float *place = out.at + i * out.down + j * LANES;
            if (add) sums[i][j] += AT(place);
            AT(place) = sums[i][j];
        }
}

INLINED void multiply_columns(
    Strided left, Matrix right, Matrix out, Shape shape, bool add, int vectors) {
    for (; shape.rows >= BLOCK_ROWS; shape.rows -= BLOCK_ROWS) {
        multiply_block(left, right, out, shape.inner, add, BLOCK_ROWS, vectors);
        left.at += BLOCK_ROWS * left.down;
        out.at += BLOCK_ROWS * out.down;
    }
    if (shape.rows == 3) multiply_block(left, right, out, shape.inner, add, 3, vectors);
    if (shape.rows == 2) multiply_block(left, right, out, shape.inner, add, 2, vectors);
    if (shape.rows == 1) multiply_block(left, right, out, shape.inner, add, 1, vectors);
}

/* left × right, stored in `out` or added to it. */
static void multiply(Strided left, Matrix right, Matrix out, Shape shape, bool add) {
    for (size_t remaining = padded(shape.columns) / LANES; remaining;) {
        /* Four are split two and two: a single vector leaves the processor waiting on its sums. */
        size_t vectors = remaining == 4 ? 2 : smaller(remaining, BLOCK_VECTORS);
        if (vectors == 3) multiply_columns(left, right, out, shape, add, 3);
        if (vectors == 2) multiply_columns(left, right, out, shape, add, 2);
        if (vectors == 1) multiply_columns(left, right, out, shape, add, 1);
        right.at += vectors * LANES;
        out.at += vectors * LANES;
        remaining -= vectors;
    }
}

/* Eight rows of four columns become four rows of eight. */
INLINED void transpose_block(Matrix from, Matrix to) {
    __m256 rows[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        rows[i] = _mm256_loadu2_m128(from.at + (i + 4) * from.down, from.at + i * from.down);
    __m256 upper_left = _mm256_unpacklo_ps(rows[0], rows[1]);
    __m256 upper_right = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 lower_left = _mm256_unpacklo_ps(rows[2], rows[3]);
    __m256 lower_right = _mm256_unpackhi_ps(rows[2], rows[3]);
    AT(to.at) = _mm256_shuffle_ps(upper_left, lower_left, 0x44);
    AT(to.at + to.down) = _mm256_shuffle_ps(upper_left, lower_left, 0xEE);
    AT(to.at + 2 * to.down) = _mm256_shuffle_ps(upper_right, lower_right, 0x44);
    AT(to.at + 3 * to.down) = _mm256_shuffle_ps(upper_right, lower_right, 0xEE);
}

/* Both matrices have room for whole vectors in both directions. */
static void transpose(Matrix from, Matrix to, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows; i += LANES)
        for (size_t j = 0; j < columns; j += 4)
            transpose_block(
                (Matrix){from.at + i * from.down + j, from.down},
                (Matrix){to.at + j * to.down + i, to.down});
}
