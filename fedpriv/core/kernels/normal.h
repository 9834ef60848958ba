/* The Box-Muller transform of privacy/randomness.py, for seeded streams only. */
#pragma once

#include <math.h>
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
