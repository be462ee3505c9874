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

/* glibc copies these sizes with `rep movsb`, which on AMD processors is many times slower for some addresses. */
VECTORISED static void copy_by_vectors(char *target, const char *source, size_t bytes, bool past_cache)
{
    size_t head = -(uintptr_t)target % LINE, end = bytes - (bytes - head) % LINE;
    memcpy(target, source, head);
    for (size_t at = head; at < end; at += LINE) {
        __m256i *line = (__m256i *)(target + at);
        __m256i low = _mm256_loadu_si256((const void *)(source + at));
        __m256i high = _mm256_loadu_si256((const void *)(source + at + 32));
        if (past_cache) {
            _mm256_stream_si256(line, low);
            _mm256_stream_si256(line + 1, high);
        } else {
            _mm256_store_si256(line, low);
            _mm256_store_si256(line + 1, high);
        }
    }
    memcpy(target + end, source + end, bytes - end);
    if (past_cache)
        _mm_sfence(); /* such stores are not ordered by the atomics that publish them */
}
#else
#define has_vectors() false
#define copy_by_vectors(target, source, bytes, past_cache) ((void)past_cache, memcpy(target, source, bytes))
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
    if (use_vectors && bytes >= SMALLEST_VECTOR_COPY)
        copy_by_vectors(target, source, bytes, past_cache);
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
