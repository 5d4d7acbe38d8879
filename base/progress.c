#include "base/progress.h"

void ac_meter_init(ac_meter *meter, ac_watcher watcher, int64_t parts) {
    *meter = (ac_meter){watcher, g_thread_self(), g_get_monotonic_time(), .parts = parts};
}

void ac_meter_step(ac_meter *meter) {
    const int64_t done = ++meter->done;
    if (!meter->watcher.tell || meter->thread != g_thread_self())
        return;
    const gint64 seconds = (g_get_monotonic_time() - meter->begun) / G_USEC_PER_SEC;
    if (seconds > meter->told)
        meter->watcher.tell(meter->watcher.context, (int)seconds,
                            (double)done / (double)meter->parts);
    meter->told = seconds;
}
