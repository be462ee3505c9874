#include "kernels.h"

#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "copy.h"
#include "../transport/frame.h"
#include "halves.h"

/* A fold of many sources goes tile by tile, so that its running result stays in the first-level cache. */
enum { TILE_BYTES = 2048 };

#define UNALIGNED __attribute__((aligned(1), may_alias))
/* A target is one of the sources or apart from them, so no iteration depends on another. */
#if defined(__clang__)
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// clang-format off

/* Each X(type, op, result) defines an op on the elements `a` and `b`. */
#define LOGICAL_OPS(X, T) \
    X(T, land, (a != 0) & (b != 0)) \
    X(T, lor, (a != 0) | (b != 0))

#define BOOL_OPS(X, T) LOGICAL_OPS(X, T) \
    X(T, sum, (a | b) != 0) X(T, max, (a | b) != 0) X(T, bor, (a | b) != 0) \
    X(T, prod, (a != 0) & (b != 0)) X(T, min, (a != 0) & (b != 0)) X(T, band, (a != 0) & (b != 0)) \
    X(T, bxor, (a != 0) ^ (b != 0))

#define ORDER_OPS(X, T) \
    X(T, min, a < b ? a : b) \
    X(T, max, a > b ? a : b)

/* Signed integers use these too: the bits are the same, and overflow is defined. */
#define UNSIGNED_OPS(X, T) LOGICAL_OPS(X, T) ORDER_OPS(X, T) \
    X(T, sum, a + b) X(T, prod, 1u * a * b) \
    X(T, band, a & b) X(T, bor, a | b) X(T, bxor, a ^ b)

#define FLOAT_OPS(X, T) LOGICAL_OPS(X, T) \
    X(T, sum, a + b) X(T, prod, a * b) \
    X(T, min, ((a < b) | (a != a)) ? a : b) \
    X(T, max, ((a > b) | (a != a)) ? a : b)

/* Complex numbers are ordered by their real parts first, as numpy orders them. */
#define HAS_NAN(z) (z.re != z.re || z.im != z.im)
#define IS_SET(z) (z.re != 0 || z.im != 0)
#define PRECEDES(y, z) (y.re < z.re || (y.re == z.re && y.im <= z.im))
#define COMPLEX_OPS(X, T) \
    X(T, sum, ((T){a.re + b.re, a.im + b.im})) \
    X(T, prod, ((T){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re})) \
    X(T, min, HAS_NAN(a) || (!HAS_NAN(b) && PRECEDES(a, b)) ? a : b) \
    X(T, max, HAS_NAN(a) || (!HAS_NAN(b) && PRECEDES(b, a)) ? a : b) \
    X(T, land, ((T){IS_SET(a) && IS_SET(b), 0})) \
    X(T, lor, ((T){IS_SET(a) || IS_SET(b), 0}))

#define ALL_OPS(X) BOOL_OPS(X, boolean) \
    UNSIGNED_OPS(X, uint8) UNSIGNED_OPS(X, uint16) UNSIGNED_OPS(X, uint32) UNSIGNED_OPS(X, uint64) \
    ORDER_OPS(X, int8) ORDER_OPS(X, int16) ORDER_OPS(X, int32) ORDER_OPS(X, int64) \
    FLOAT_OPS(X, float32) FLOAT_OPS(X, float64) FLOAT_OPS(X, float128) \
    COMPLEX_OPS(X, complex64) COMPLEX_OPS(X, complex128) COMPLEX_OPS(X, complex256)

typedef uint8_t boolean, uint8;
typedef int8_t int8;
typedef uint16_t UNALIGNED uint16; typedef uint32_t UNALIGNED uint32; typedef uint64_t UNALIGNED uint64;
typedef int16_t UNALIGNED int16; typedef int32_t UNALIGNED int32; typedef int64_t UNALIGNED int64;
typedef float UNALIGNED float32; typedef double UNALIGNED float64; typedef long double UNALIGNED float128;
typedef struct { float32 re, im; } UNALIGNED complex64;
typedef struct { float64 re, im; } UNALIGNED complex128;
typedef struct { float128 re, im; } UNALIGNED complex256;

#define LOOP(T, result) (void *target, const void *as, const void *bs, size_t count) \
    { \
        INDEPENDENT for (size_t i = 0; i < count; i++) { \
            T a = ((const T *)as)[i], b = ((const T *)bs)[i]; \
            ((T *)target)[i] = result; \
        } \
    }
#define DEFINE(T, op, result) \
    static void op##_##T LOOP(T, result) \
    VECTORISED static void op##_##T##_vectors LOOP(T, result)
ALL_OPS(DEFINE)

#define ROW(T, op, result) {#T, #op, op##_##T, op##_##T##_vectors, sizeof(T)},
static const struct combination {
    const char *dtype, *op;
    combine_fn *plain, *vectors;
    size_t width;
} combinations[] = {ALL_OPS(ROW)};

#define DIVISION(T, part, parts) \
    static void divide_##T(void *values, size_t count, unsigned divisor) \
    { \
        for (size_t i = 0; i < parts * count; i++) \
            ((part *)values)[i] /= (part)divisor; \
    }
DIVISION(float32, float32, 1) DIVISION(float64, float64, 1) DIVISION(float128, float128, 1)
DIVISION(complex64, float32, 2) DIVISION(complex128, float64, 2) DIVISION(complex256, float128, 2)

static const struct division {
    const char *dtype;
    divide_fn *divide;
} divisions[] = {
    {"float32", divide_float32}, {"float64", divide_float64}, {"float128", divide_float128},
    {"complex64", divide_complex64}, {"complex128", divide_complex128}, {"complex256", divide_complex256},
};

// clang-format on

bool kernel_find(struct kernel *kernel, const char *dtype, const char *op)
{
    *kernel = (struct kernel){.logical = !strcmp(op, "land") || !strcmp(op, "lor")};
    if (halves_find(kernel, dtype, op))
        dtype = "float32";
    else if (!strcmp(dtype, "bool"))
        dtype = "boolean";

    if (!strcmp(op, "mean")) {
        op = "sum";
        for (size_t i = 0; i < sizeof divisions / sizeof *divisions; i++)
            if (!strcmp(divisions[i].dtype, dtype))
                kernel->divide = divisions[i].divide;
        if (!kernel->divide)
            return false;
    }
    bool either_sign = strcmp(op, "min") && strcmp(op, "max") && dtype[0] == 'i';
    for (size_t i = 0; i < sizeof combinations / sizeof *combinations; i++) {
        const struct combination *row = &combinations[i];
        if (!strcmp(row->op, op) && !strcmp(row->dtype + either_sign, dtype)) {
            kernel->combine = use_vectors ? row->vectors : row->plain;
            kernel->width = row->width;
            return true;
        }
    }
    return false;
}

/* A source's elements from `first` on, widened into `space` if they are half floats. */
static const char *read_tile(const struct kernel *kernel, struct source source, size_t first, size_t count, char *space)
{
    const char *data = source.data + first * source.width;
    if (source.width == kernel->width)
        return data;
    kernel->widen(space, data, count);
    return space;
}

void kernel_fold(const struct kernel *kernel, char *target, size_t target_width, const struct source *sources,
                 size_t source_count, size_t count, unsigned contributors)
{
    alignas(64) char running[TILE_BYTES], widened[TILE_BYTES];
    bool divides = kernel->divide && contributors, narrows = target_width != kernel->width;
    bool single_pass = source_count <= 2 && !kernel->widen && !divides;
    size_t tile = single_pass ? count : TILE_BYTES / kernel->width;

    /* Only the first source can be a wider, unfinished fold. */
    bool all_halves = kernel->sum_halves && narrows && sources[0].width == target_width;
    size_t done = all_halves ? kernel->sum_halves(target, sources, source_count, count) : 0;

    for (size_t first = done; first < count; first += tile) {
        size_t length = smaller(tile, count - first);
        /* Only the last step may write the target, since that may be one of the sources. */
        char *last = narrows ? running : target + first * target_width;
        const char *so_far = read_tile(kernel, sources[0], first, length, running);
        if (source_count == 1 && kernel->logical)
            kernel->combine(last, so_far, so_far, length);
        else if (source_count == 1)
            copy_bytes(last, so_far, length * kernel->width);
        for (size_t next = 1; next < source_count; next++) {
            const char *operand = read_tile(kernel, sources[next], first, length, widened);
            kernel->combine(next + 1 < source_count ? running : last, so_far, operand, length);
            so_far = running;
        }
        if (divides)
            kernel->divide(last, length, contributors);
        if (narrows)
            kernel->narrow(target + first * target_width, last, length);
    }
}
