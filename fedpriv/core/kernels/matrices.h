/* Matrices that fit in the cache. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "vectors.h"

enum { WORD = 64 };

/* Element (i, j) is at[i * down + j * across].
 *
 * `used` may mark those that are not zero, with whole words of bits for each row. A product then
 * skips the others, which changes none of its bits while the other factor is finite. */
typedef struct {
    const float *at;
    size_t down, across;
    const uint64_t *used;
} Strided;

/* Element (i, j) is at[i * down + j]. Each row has room for whole vectors. */
typedef struct {
    float *at;
    size_t down;
} Matrix;

typedef struct {
    size_t rows, inner, columns;
} Shape;

INLINED float *row(Matrix matrix, size_t i) { return matrix.at + i * matrix.down; }

INLINED Matrix from_row(Matrix matrix, size_t i) { return (Matrix){row(matrix, i), matrix.down}; }

INLINED Strided as_is(Matrix matrix) { return (Strided){matrix.at, matrix.down, 1, NULL}; }

INLINED Strided turned(Matrix matrix) { return (Strided){matrix.at, 1, matrix.down, NULL}; }

/* Whether products use AVX-512. */
extern bool wide_vectors;

/* left × right, stored in `out` or added to it. */
void multiply(Strided left, Matrix right, Matrix out, Shape shape, bool add);

/* A long sum in float32 loses its small terms, so a lane takes no more than these at a time. */
enum { MOST_TERMS = 128 };

/* The inner products of eight pairs of rows, which end in zeros. All are rounded alike. */
INLINED Vector dots(Matrix left, Matrix right, size_t columns) {
    Vector total = all(0);
    for (size_t j = 0; j < columns;) {
        __m256 sums[LANES] = {0};
        for (size_t end = smaller(columns, j + MOST_TERMS * LANES); j < end; j += LANES)
#pragma GCC unroll 8
            for (int i = 0; i < LANES; i++)
                sums[i] = _mm256_fmadd_ps(AT(row(left, i) + j), AT(row(right, i) + j), sums[i]);
#pragma GCC unroll 6
        for (int i = 0; i < 6; i++) /* in pairs, and those in pairs again */
            sums[i] = _mm256_hadd_ps(sums[2 * i % LANES], sums[2 * i % LANES + 1]);
        total += _mm256_permute2f128_ps(sums[4], sums[5], 0x20) +
                 _mm256_permute2f128_ps(sums[4], sums[5], 0x31);
    }
    return total;
}

INLINED Vector squares(Matrix values, size_t columns) { return dots(values, values, columns); }

/* The sums of squares down eight columns. */
INLINED Vector column_squares(Matrix values, size_t rows) {
    Vector total = all(0);
    for (size_t i = 0; i < rows;) {
        __m256 sum = all(0);
        for (size_t end = smaller(rows, i + MOST_TERMS); i < end; i++)
            sum = _mm256_fmadd_ps(AT(row(values, i)), AT(row(values, i)), sum);
        total += sum;
    }
    return total;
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
static inline void transpose(Matrix from, Matrix to, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows; i += LANES)
        for (size_t j = 0; j < columns; j += 4)
            transpose_block(
                (Matrix){from.at + i * from.down + j, from.down},
                (Matrix){to.at + j * to.down + i, to.down});
}
