#include "halves.h"

#include <stdint.h>
#include <string.h>

#include "copy.h"

typedef uint16_t __attribute__((aligned(1), may_alias)) half_bits;
typedef uint32_t __attribute__((aligned(1), may_alias)) float_bits;

union single {
    float value;
    uint32_t bits;
};

enum { SINGLE_INFINITY = 0x7f800000, HALF_INFINITY = 0x7c00, EXPONENT_SHIFT = (127 - 15) << 23 };

static inline uint32_t from_float16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= HALF_INFINITY)
        return sign | SINGLE_INFINITY | magnitude << 13;
    if (magnitude < 0x400) /* subnormal */
        return sign | (union single){.value = (float)magnitude * 0x1p-24f}.bits;
    return sign | ((magnitude << 13) + EXPONENT_SHIFT);
}

static inline uint16_t to_float16(uint32_t single)
{
    uint32_t sign = single >> 16 & 0x8000, magnitude = single & 0x7fffffff;
    if (magnitude > SINGLE_INFINITY)
        return sign | HALF_INFINITY | 0x200;
    if (magnitude >= (union single){.value = 65520.0f}.bits)
        return sign | HALF_INFINITY;
    if (magnitude < (union single){.value = 0x1p-14f}.bits) {
        /* Beside 0.5, a float32's last bit is worth the smallest float16, so the addition does the rounding. */
        union single sum = {.value = (union single){.bits = magnitude}.value + 0.5f};
        return sign | (sum.bits & 0x7ff);
    }
    return sign | (magnitude - EXPONENT_SHIFT + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

static inline uint32_t from_bfloat16(uint16_t half)
{
    return (uint32_t)half << 16;
}

static inline uint16_t to_bfloat16(uint32_t single)
{
    bool is_nan = (int32_t)(single & 0x7fffffff) > SINGLE_INFINITY;
    return (is_nan ? single | 0x400000 : single + 0x7fff + (single >> 16 & 1)) >> 16;
}

#define CONVERSION(name, target_type, source_type, convert)                                                            \
    void name(void *restrict target, const void *restrict source, size_t count)                                        \
    {                                                                                                                  \
        for (size_t i = 0; i < count; i++)                                                                             \
            ((target_type *)target)[i] = convert(((const source_type *)source)[i]);                                    \
    }

// clang-format off
static CONVERSION(widen_float16, float_bits, half_bits, from_float16)
static CONVERSION(narrow_float16, half_bits, float_bits, to_float16)
static CONVERSION(widen_bfloat16, float_bits, half_bits, from_bfloat16)
static CONVERSION(narrow_bfloat16, half_bits, float_bits, to_bfloat16)
VECTORISED static CONVERSION(widen_bfloat16_vectors, float_bits, half_bits, from_bfloat16)
VECTORISED static CONVERSION(narrow_bfloat16_vectors, half_bits, float_bits, to_bfloat16)
// clang-format on

#if defined(__x86_64__)
#include <immintrin.h>

        VECTORISED static void widen_float16_vectors(void *target, const void *source, size_t count)
{
    float_bits *singles = target;
    const half_bits *halves = source;
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps((void *)(singles + i), _mm256_cvtph_ps(_mm_loadu_si128((const void *)(halves + i))));
    widen_float16(singles + i, halves + i, count - i);
}

VECTORISED static void narrow_float16_vectors(void *target, const void *source, size_t count)
{
    half_bits *halves = target;
    const float_bits *singles = source;
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i rounded = _mm256_cvtps_ph(_mm256_loadu_ps((const void *)(singles + i)), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((void *)(halves + i), rounded);
    }
    narrow_float16(halves + i, singles + i, count - i);
}
#else
#define widen_float16_vectors widen_float16
#define narrow_float16_vectors narrow_float16
#endif

bool halves_find(struct kernel *kernel, const char *dtype)
{
    if (!strcmp(dtype, "float16")) {
        kernel->widen = use_vectors ? widen_float16_vectors : widen_float16;
        kernel->narrow = use_vectors ? narrow_float16_vectors : narrow_float16;
    } else if (!strcmp(dtype, "bfloat16")) {
        kernel->widen = use_vectors ? widen_bfloat16_vectors : widen_bfloat16;
        kernel->narrow = use_vectors ? narrow_bfloat16_vectors : narrow_bfloat16;
    }
    return kernel->widen != NULL;
}
