#include "harness/judge/blind_spot.h"

#include <math.h>

/* The worst error spends all that the rms gate allows on the elements with the largest sigmas. */
double ac_blind_spot(const ac_sigma_histogram *histogram, double max_z, double squares) {
    double elements = squares / (max_z * max_z), variance = 0;
    for (int bin = AC_SIGMA_BINS - 1; bin >= 0 && elements > 0; bin--) {
        const double count = histogram->bins[bin].count, taken = fmin(count, elements);
        variance += count ? histogram->bins[bin].squares * taken / count : 0;
        elements -= taken;
    }
    return max_z * max_z * variance;
}
