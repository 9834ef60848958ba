/* Eight floats at a time. Only functions marked VECTORISED may use AVX2, so that the module can
 * load on any x86-64 processor and say that it is of no use there. */
#pragma once

#include <immintrin.h>
#include <stddef.h>

#define VECTORISED __attribute__((target("avx2,fma")))
#define INLINED static inline __attribute__((always_inline)) VECTORISED

enum { LANES = 8 };

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));

/* The vector that starts at a float, to read or to assign. */
#define AT(address) (*(Vector *)(address))

/* glibc's libmvec, under the names that the x86-64 vector ABI gives its functions. */
VECTORISED __m256 vector_exp(__m256) __asm__("_ZGVdN8v_expf");
VECTORISED __m256 vector_log(__m256) __asm__("_ZGVdN8v_logf");
VECTORISED __m256 vector_cos(__m256) __asm__("_ZGVdN8v_cosf");
VECTORISED __m256 vector_sin(__m256) __asm__("_ZGVdN8v_sinf");

INLINED Vector all(float value) { return _mm256_set1_ps(value); }

static inline size_t padded(size_t count) { return (count + LANES - 1) / LANES * LANES; }

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
