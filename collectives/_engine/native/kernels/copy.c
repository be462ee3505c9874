#include "copy.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum { SMALLEST_VECTOR_COPY = 1024, SMALLEST_HUGE_ALLOCATION = 4 << 20, LINE = 64, PAGE = 4096 };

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

/* memcpy does this only for one long copy, and ours come a chunk at a time. */
VECTORISED static void copy_past_cache(char *target, const char *source, size_t bytes)
{
    size_t head = -(uintptr_t)target % LINE, end = bytes - (bytes - head) % LINE;
    memcpy(target, source, head);
    for (size_t at = head; at < end; at += sizeof(__m256i))
        _mm256_stream_si256((__m256i *)(target + at), _mm256_loadu_si256((const void *)(source + at)));
    memcpy(target + end, source + end, bytes - end);
    _mm_sfence(); /* such stores are not ordered by the atomics that publish them */
}
#else
#define has_vectors() false
#define copy_past_cache memcpy
#endif

void inspect_host(void)
{
    const char *setting = getenv("COLLECTIVES_VECTORS");
    use_vectors = has_vectors() && !(setting && !strcmp(setting, "0"));
    struct sysinfo host;
    largest_allocation = sysinfo(&host) ? SIZE_MAX : (host.totalram + host.totalswap) * host.mem_unit;
}

void copy_bulk(void *target, const void *source, size_t bytes, bool past_cache)
{
    if (!bytes || target == source)
        return;
    if (past_cache && use_vectors && bytes >= SMALLEST_VECTOR_COPY)
        copy_past_cache(target, source, bytes);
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
