/* The probe's device library, for CUDA or HIP. */
#include <attncheck/device.h>

#ifdef AC_HIP
#include "amd.cuh"
#else
#include "nvidia.cuh"
#endif

namespace {

#ifndef AC_EMULATOR
constexpr auto configure = ac_device_configure;
#endif

const char *open_device(ac_kernel *self) {
    const char *trouble = ac_device_open(self);
    AC_GPU(FuncAttributes) code = {};
#ifdef AC_HIP
    const void *kernel = (const void *)multiply<PROBE_FP16>;
#else
    const auto kernel = multiply<PROBE_FP16>;
#endif
    if (!trouble && AC_GPU(FuncGetAttributes)(&code, kernel) != AC_GPU(Success))
        return "it was not built for this device";
    return trouble;
}

} // namespace

const probe_library *attncheck_probe(void) {
    static const probe_library library = {configure, open_device, instructions,
                                          sizeof instructions / sizeof *instructions};
    return &library;
}
