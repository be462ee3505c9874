/* The reductions. Each gives the bits of numpy's left fold, whichever instructions it uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct source {
    const char *data;
    size_t width;
};

typedef size_t sum_fn(char *target, const struct source *sources, size_t source_count, size_t count);
typedef void combine_fn(void *target, const void *a, const void *b, size_t count);
typedef void convert_fn(void *target, const void *source, size_t count);
typedef void divide_fn(void *values, size_t count, unsigned divisor);

struct kernel {
    combine_fn *combine;
    convert_fn *widen, *narrow; /* for half floats, which fold in float32 */
    sum_fn *sum_halves;         /* if set, sums most of them in one pass, and says how many */
    divide_fn *divide;          /* for a mean */
    bool logical;               /* even a single input must become 0 or 1 */
    size_t width;               /* of an element while it is folded */
};

bool kernel_find(struct kernel *kernel, const char *dtype, const char *op);

/* Fold `count` elements of each source into `target`, which may be one of them. Nothing needs to be aligned.
 * `contributors` is the divisor of a mean, or 0 if the fold goes on elsewhere. */
void kernel_fold(const struct kernel *kernel, char *target, size_t target_width, const struct source *sources,
                 size_t source_count, size_t count, unsigned contributors);
