/* The largest error that a tensor could have had and still passed the max and rms gates. */
#pragma once

#include <stdint.h>
#include <string.h>

/* The sigmas of a tensor, sorted into eight bins for each power of two. */
enum { AC_SIGMA_BINS = 2048 };
typedef struct {
    struct {
        double count, squares;
    } bins[AC_SIGMA_BINS];
} ac_sigma_histogram;

/* `sigma` is positive. */
static inline void ac_sigma_histogram_add(ac_sigma_histogram *histogram, float sigma) {
    uint32_t bits = 0;
    memcpy(&bits, &sigma, sizeof bits);
    histogram->bins[(bits >> 20) % AC_SIGMA_BINS].count++;
    histogram->bins[(bits >> 20) % AC_SIGMA_BINS].squares += (double)sigma * sigma;
}

/* The largest sum of squared errors for which no |z| is over `max_z`, and the squares of z add up
 * to no more than `squares`. */
double ac_blind_spot(const ac_sigma_histogram *histogram, double max_z, double squares);
