#include "matrices.h"

enum { BLOCK_ROWS = 4, SPARSE_COLUMNS = 64 };

/* Twelve sums, three vectors and one factor fill the sixteen registers. */
#define BLOCK_VECTORS 3
#define WIDTH 8
#define NAMED(name) name##_avx2
#define TARGET
#define ALL _mm256_set1_ps
#define FUSED _mm256_fmadd_ps
#include "products.h"

#define BLOCK_VECTORS 4
#define WIDTH 16
#define NAMED(name) name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define ALL _mm512_set1_ps
#define FUSED _mm512_fmadd_ps
#include "products.h"

bool wide_vectors;

void multiply(Strided left, Matrix right, Matrix out, Shape shape, bool add) {
    shape.columns = padded(shape.columns);
    size_t done = wide_vectors ? multiply_avx512(left, right, out, shape, add) : 0;
    right.at += done, out.at += done, shape.columns -= done;
    multiply_avx2(left, right, out, shape, add);
}
