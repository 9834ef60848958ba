/* Eight floats at a time, in AVX2. */
#pragma once

#include <immintrin.h>
#include <stddef.h>

#define INLINED static inline __attribute__((always_inline))

enum { LANES = 8 };

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));

/* The vector that starts at a float, to read or to assign. */
#define AT(address) (*(Vector *)(address))

/* glibc's libmvec, under the names that the x86-64 vector ABI gives its functions. */
__m256 vector_exp(__m256) __asm__("_ZGVdN8v_expf");
__m256 vector_log(__m256) __asm__("_ZGVdN8v_logf");
__m256 vector_cos(__m256) __asm__("_ZGVdN8v_cosf");
__m256 vector_sin(__m256) __asm__("_ZGVdN8v_sinf");

INLINED Vector all(float value) { return _mm256_set1_ps(value); }

static inline size_t padded(size_t count) { return (count + LANES - 1) / LANES * LANES; }

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
