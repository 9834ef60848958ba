/* Products of matrices that fit in the cache. BLAS would first repack both factors, which at these
 * sizes costs a good part of the product itself.
 *
 * products.c includes this once for each WIDTH of vector. Every width gives the same bits. */

#define Lanes NAMED(Lanes)
typedef float Lanes __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));

TARGET INLINED void NAMED(put)(float *place, Lanes sum, bool add) {
    if (add) sum += *(Lanes *)place;
    *(Lanes *)place = sum;
}

/* `rows` and `vectors` are constants wherever this is inlined, so only the inner loop remains. */
TARGET INLINED void NAMED(block)(
    Strided left, Matrix right, Matrix out, size_t inner, bool add, int rows, int vectors) {
    Lanes sums[BLOCK_ROWS][BLOCK_VECTORS];
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) sums[i][j] = ALL(0);
    for (size_t k = 0; k < inner; k++, left.at += left.across, right.at += right.down) {
#pragma GCC unroll 4
        for (int i = 0; i < rows; i++) {
            Lanes factor = ALL(left.at[i * left.down]);
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++)
                sums[i][j] = FUSED(factor, *(Lanes *)(right.at + j * WIDTH), sums[i][j]);
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) NAMED(put)(row(out, i) + j * WIDTH, sums[i][j], add);
}

TARGET INLINED void NAMED(dense)(
    Strided left, Matrix right, Matrix out, Shape shape, bool add, int vectors) {
    for (; shape.rows >= BLOCK_ROWS; shape.rows -= BLOCK_ROWS) {
        NAMED(block)(left, right, out, shape.inner, add, BLOCK_ROWS, vectors);
        left.at += BLOCK_ROWS * left.down;
        out.at += BLOCK_ROWS * out.down;
    }
    if (shape.rows == 3) NAMED(block)(left, right, out, shape.inner, add, 3, vectors);
    if (shape.rows == 2) NAMED(block)(left, right, out, shape.inner, add, 2, vectors);
    if (shape.rows == 1) NAMED(block)(left, right, out, shape.inner, add, 1, vectors);
}

TARGET INLINED void NAMED(sparse)(
    Strided left, Matrix right, Matrix out, Shape shape, bool add, int vectors) {
    for (size_t i = 0; i < shape.rows; i++, left.at += left.down) {
        Lanes sums[SPARSE_COLUMNS / WIDTH];
#pragma GCC unroll 8
        for (int j = 0; j < vectors; j++) sums[j] = ALL(0);
        for (size_t start = 0; start < shape.inner; start += WORD)
            for (uint64_t used = *left.used++; used; used &= used - 1) {
                size_t k = start + __builtin_ctzll(used);
                Lanes factor = ALL(left.at[k * left.across]);
#pragma GCC unroll 8
                for (int j = 0; j < vectors; j++)
                    sums[j] = FUSED(factor, *(Lanes *)(row(right, k) + j * WIDTH), sums[j]);
            }
#pragma GCC unroll 8
        for (int j = 0; j < vectors; j++) NAMED(put)(row(out, i) + j * WIDTH, sums[j], add);
    }
}

/* Takes whole vectors of columns, and returns how many columns those were. */
TARGET static size_t NAMED(multiply)(
    Strided left, Matrix right, Matrix out, Shape shape, bool add) {
    size_t remaining = shape.columns / WIDTH;
    for (size_t vectors; remaining; remaining -= vectors) {
        if (left.used && remaining >= SPARSE_COLUMNS / WIDTH)
            NAMED(sparse)(left, right, out, shape, add, vectors = SPARSE_COLUMNS / WIDTH);
        else if (left.used && remaining >= 2)
            NAMED(sparse)(left, right, out, shape, add, vectors = 2);
        /* A single vector leaves the processor waiting on its sums, so none is left over. */
        else if (remaining == BLOCK_VECTORS || remaining > BLOCK_VECTORS + 1)
            NAMED(dense)(left, right, out, shape, add, vectors = BLOCK_VECTORS);
        else if (remaining >= 2)
            NAMED(dense)(left, right, out, shape, add, vectors = 2);
        else
            NAMED(dense)(left, right, out, shape, add, vectors = 1);
        right.at += vectors * WIDTH;
        out.at += vectors * WIDTH;
    }
    return shape.columns / WIDTH * WIDTH;
}

#undef Lanes
#undef WIDTH
#undef NAMED
#undef TARGET
#undef ALL
#undef FUSED
#undef BLOCK_VECTORS
