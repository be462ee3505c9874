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
    static void name(void *restrict target, const void *restrict source, size_t count)                                 \
    {                                                                                                                  \
        for (size_t i = 0; i < count; i++)                                                                             \
            ((target_type *)target)[i] = convert(((const source_type *)source)[i]);                                    \
    }

CONVERSION(widen_float16, float_bits, half_bits, from_float16)
CONVERSION(narrow_float16, half_bits, float_bits, to_float16)
CONVERSION(widen_bfloat16, float_bits, half_bits, from_bfloat16)
CONVERSION(narrow_bfloat16, half_bits, float_bits, to_bfloat16)

#if defined(__x86_64__)
#include <immintrin.h>

/* The same conversions, eight at a time. */

VECTORISED static inline __m256 load_float16(const void *halves)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

VECTORISED static inline void store_float16(void *halves, __m256 values)
{
    _mm_storeu_si128(halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

VECTORISED static inline __m256 load_bfloat16(const void *halves)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)), 16));
}

VECTORISED static inline void store_bfloat16(void *halves, __m256 values)
{
    __m256i bits = _mm256_castps_si256(values), odd = _mm256_srli_epi32(_mm256_slli_epi32(bits, 15), 31);
    __m256i rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    __m256i nans = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)); /* all ones is a NaN too */
    __m256i result = _mm256_srli_epi32(_mm256_or_si256(rounded, nans), 16);
    _mm_storeu_si128(halves, _mm_packus_epi32(_mm256_castsi256_si128(result), _mm256_extracti128_si256(result, 1)));
}

#define VECTOR_KERNELS(T)                                                                                              \
    VECTORISED static void widen_##T##_vectors(void *target, const void *source, size_t count)                         \
    {                                                                                                                  \
        size_t i = 0;                                                                                                  \
        for (; i + 8 <= count; i += 8)                                                                                 \
            _mm256_storeu_ps((void *)((char *)target + 4 * i), load_##T((const char *)source + 2 * i));                \
        widen_##T((char *)target + 4 * i, (const char *)source + 2 * i, count - i);                                    \
    }                                                                                                                  \
    VECTORISED static void narrow_##T##_vectors(void *target, const void *source, size_t count)                        \
    {                                                                                                                  \
        size_t i = 0;                                                                                                  \
        for (; i + 8 <= count; i += 8)                                                                                 \
            store_##T((char *)target + 2 * i, _mm256_loadu_ps((const void *)((const char *)source + 4 * i)));          \
        narrow_##T((char *)target + 2 * i, (const char *)source + 4 * i, count - i);                                   \
    }                                                                                                                  \
    VECTORISED static size_t sum_##T##_vectors(char *target, const struct source *sources, size_t source_count,        \
                                               size_t count)                                                           \
    {                                                                                                                  \
        size_t i = 0;                                                                                                  \
        for (; i + 16 <= count; i += 16) {                                                                             \
            __m256 low = load_##T(sources[0].data + 2 * i), high = load_##T(sources[0].data + 2 * i + 16);             \
            for (size_t next = 1; next < source_count; next++) {                                                       \
                low = _mm256_add_ps(low, load_##T(sources[next].data + 2 * i));                                        \
                high = _mm256_add_ps(high, load_##T(sources[next].data + 2 * i + 16));                                 \
            }                                                                                                          \
            store_##T(target + 2 * i, low);                                                                            \
            store_##T(target + 2 * i + 16, high);                                                                      \
        }                                                                                                              \
        return i;                                                                                                      \
    }

VECTOR_KERNELS(float16)
VECTOR_KERNELS(bfloat16)
#define VECTORS_OR(plain, vectors) (use_vectors ? vectors : plain)
#else
#define VECTORS_OR(plain, vectors) plain
#endif

bool halves_find(struct kernel *kernel, const char *dtype, const char *op)
{
    if (!strcmp(dtype, "float16")) {
        kernel->widen = VECTORS_OR(widen_float16, widen_float16_vectors);
        kernel->narrow = VECTORS_OR(narrow_float16, narrow_float16_vectors);
        kernel->sum_halves = VECTORS_OR(NULL, sum_float16_vectors);
    } else if (!strcmp(dtype, "bfloat16")) {
        kernel->widen = VECTORS_OR(widen_bfloat16, widen_bfloat16_vectors);
        kernel->narrow = VECTORS_OR(narrow_bfloat16, narrow_bfloat16_vectors);
        kernel->sum_halves = VECTORS_OR(NULL, sum_bfloat16_vectors);
    }
    if (strcmp(op, "sum"))
        kernel->sum_halves = NULL;
    return kernel->widen != NULL;
}
