#include "copy.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum { SMALLEST_VECTOR_COPY = 1024, SMALLEST_HUGE_ALLOCATION = 4 << 20, PAGE = 4096 };

bool use_vectors;
size_t largest_allocation;

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

static bool has_vectors(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

/* glibc copies these sizes with `rep movsb`, which on AMD processors is ten times slower for some pairs of addresses.
 */
VECTORISED static void copy_by_vectors(char *target, const char *source, size_t bytes)
{
    size_t done = -(uintptr_t)target % 64;
    memcpy(target, source, 64);
    for (; done + 64 <= bytes; done += 64) {
        __m256i low = _mm256_loadu_si256((const void *)(source + done));
        __m256i high = _mm256_loadu_si256((const void *)(source + done + 32));
        _mm256_store_si256((void *)(target + done), low);
        _mm256_store_si256((void *)(target + done + 32), high);
    }
    memcpy(target + bytes - 64, source + bytes - 64, 64);
}
#else
#define has_vectors() false
#define copy_by_vectors memcpy
#endif

void inspect_host(void)
{
    const char *setting = getenv("COLLECTIVES_VECTORS");
    use_vectors = has_vectors() && !(setting && !strcmp(setting, "0"));
    struct sysinfo host;
    largest_allocation = sysinfo(&host) ? SIZE_MAX : (host.totalram + host.totalswap) * host.mem_unit;
}

void copy_bytes(void *target, const void *source, size_t bytes)
{
    if (!bytes || target == source)
        return;
    if (use_vectors && bytes >= SMALLEST_VECTOR_COPY)
        copy_by_vectors(target, source, bytes);
    else
        memcpy(target, source, bytes);
}

char *allocate_bulk(size_t bytes)
{
    char *memory = bytes <= largest_allocation ? malloc(bytes ? bytes : 1) : NULL;
    if (memory && bytes >= SMALLEST_HUGE_ALLOCATION) {
        /* As numpy does: most of the cost of a fresh array is its page faults. */
        size_t skipped = -(uintptr_t)memory % PAGE;
        madvise(memory + skipped, bytes - skipped, MADV_HUGEPAGE);
    }
    return memory;
}
