/* The emulated device's memory. Each allocation lies between fences, and outside launches and
 * copies it cannot be touched, so a host that reads a device pointer crashes as it would with a
 * GPU. */
#include "emulator.h"

#include <map>
#include <sys/mman.h>

namespace emulator {
namespace {

constexpr size_t fence = 1 << 24;

std::map<char *, size_t> allocations;

/* Opens the allocation that holds the bytes, for as long as it lasts. */
struct opening {
    char *begin = nullptr;
    size_t size = 0;

    opening(const void *memory, size_t bytes) {
        char *first = static_cast<char *>(const_cast<void *>(memory));
        auto found = allocations.upper_bound(first);
        if (found == allocations.begin())
            return;
        --found;
        if (first + bytes > found->first + found->second)
            return;
        begin = found->first;
        size = found->second;
        mprotect(begin, size, PROT_READ | PROT_WRITE);
    }

    ~opening() {
        if (begin)
            mprotect(begin, size, PROT_NONE);
    }
};

} // namespace

error allocate(void **memory, size_t bytes) {
    void *mapping = mmap(nullptr, bytes + 2 * fence, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return no_memory;
    char *begin = static_cast<char *>(mapping) + fence;
    allocations[begin] = bytes;
    *memory = begin;
    return success;
}

error release(void *memory) {
    const auto found = allocations.find(static_cast<char *>(memory));
    if (found == allocations.end())
        return bad_value;
    munmap(found->first - fence, found->second + 2 * fence);
    allocations.erase(found);
    return success;
}

error copy(void *to, const void *from, size_t bytes, direction way) {
    const opening device(way == to_device ? to : from, bytes);
    if (device.begin)
        memcpy(to, from, bytes);
    return device.begin ? synchronize() : bad_value;
}

error fill(void *memory, int byte, size_t bytes) {
    const opening device(memory, bytes);
    if (device.begin)
        memset(memory, byte, bytes);
    return device.begin ? success : bad_value;
}

void expose_memory(bool exposed) {
    for (const auto &[begin, bytes] : allocations)
        mprotect(begin, bytes, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

} // namespace emulator
