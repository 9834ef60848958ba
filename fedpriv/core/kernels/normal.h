/* The two Box-Muller transforms of privacy/randomness.py: for seeded streams, and secure ones. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "vectors.h"

/* Eight pairs of random words become eight pairs of normal draws, in place. */
INLINED void transform_pairs(float *first, float *second) {
    Vector length = _mm256_cvtepi32_ps((__m256i)AT(first));
    Vector uniform = (_mm256_andnot_ps(all(-0.0f), length) + 0.5f) * 0x1p-31f;
    Vector radius = _mm256_sqrt_ps(vector_log(uniform) * -2.0f);
    Vector angle = _mm256_cvtepi32_ps((__m256i)AT(second)) * (float)(M_PI * 0x1p-31);
    AT(first) = vector_cos(angle) * radius;
    AT(second) = vector_sin(angle) * radius;
}

/* The first half of `words` gives the radii, and the second half the angles. */
static void box_muller(float *words, size_t pairs) {
    size_t done = 0;
    for (; done + LANES <= pairs; done += LANES)
        transform_pairs(words + done, words + pairs + done);
    float first[LANES] = {0}, second[LANES] = {0};
    size_t bytes = (pairs - done) * sizeof(float);
    memcpy(first, words + done, bytes);
    memcpy(second, words + pairs + done, bytes);
    transform_pairs(first, second);
    memcpy(words + done, first, bytes);
    memcpy(words + pairs + done, second, bytes);
}

enum { DOUBLE_LANES = 4 };

__m256d double_log(__m256d) __asm__("_ZGVdN4v_log");
__m256d double_cos(__m256d) __asm__("_ZGVdN4v_cos");
__m256d double_sin(__m256d) __asm__("_ZGVdN4v_sin");

/* Words as fractions in (0, 1]. AVX2 cannot convert them, so each half is put into a mantissa. */
INLINED __m256d fractions(const uint64_t *words) {
    __m256i bits = _mm256_loadu_si256((const __m256i *)words);
    __m256i high = _mm256_srli_epi64(bits, 32) | (__m256i)_mm256_set1_pd(0x1p84);
    __m256i low = (bits & 0xFFFFFFFF) | (__m256i)_mm256_set1_pd(0x1p52);
    return ((__m256d)high - (0x1p84 + 0x1p52) + (__m256d)low + 0.5) * 0x1p-64;
}

/* As `box_muller`, from 64-bit words and in double precision. `pairs` fills whole vectors. */
static void box_muller_in_doubles(const uint64_t *words, float *draws, size_t pairs) {
    for (size_t done = 0; done < pairs; done += DOUBLE_LANES) {
        __m256d radius = _mm256_sqrt_pd(double_log(fractions(words + done)) * -2.0);
        __m256d angle = fractions(words + pairs + done) * (2 * M_PI);
        _mm_storeu_ps(draws + done, _mm256_cvtpd_ps(double_cos(angle) * radius));
        _mm_storeu_ps(draws + pairs + done, _mm256_cvtpd_ps(double_sin(angle) * radius));
    }
}
