/* Copying and allocating bulk data, and the choice of instructions for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__)
#define VECTORISED __attribute__((target("avx2,f16c")))
#else
#define VECTORISED /* the plain loops vectorise with what every such processor has */
#endif

extern bool use_vectors; /* AVX2 and F16C: if the processor has them, unless COLLECTIVES_VECTORS is 0 */
extern size_t largest_allocation;

/* Sets those two. */
void inspect_host(void);
/* The two never overlap, unless they are the same. Either may be NULL if `bytes` is 0. */
void copy_bulk(void *target, const void *source, size_t bytes, bool past_cache);

static inline void copy_bytes(void *target, const void *source, size_t bytes)
{
    copy_bulk(target, source, bytes, false);
}

/* A result this large will not stay in the cache, and writing it past the cache saves reading its old contents. */
static inline bool outgrows_cache(size_t bytes)
{
    return bytes >= 8 << 20;
}

/* Memory for an array, to be given to free(). NULL for more than `largest_allocation`, the host's memory. */
char *allocate_bulk(size_t bytes);
