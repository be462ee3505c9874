/* A set of channels, so that the engine visits those that have something to do and never scans them all. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_RANKS = 1024, BITSET_WORDS = 2 * MOST_RANKS / 64 };

struct bitset {
    uint32_t used; /* a bit for each word that is not 0 */
    uint64_t words[BITSET_WORDS];
};

static inline void bitset_add_word(struct bitset *set, int word, uint64_t bits)
{
    set->words[word] |= bits;
    set->used |= (uint32_t)(bits != 0) << word;
}

static inline void bitset_add(struct bitset *set, int index)
{
    bitset_add_word(set, index / 64, (uint64_t)1 << index % 64);
}

static inline void bitset_remove(struct bitset *set, int index)
{
    if (!(set->words[index / 64] &= ~((uint64_t)1 << index % 64)))
        set->used &= ~((uint32_t)1 << index / 64);
}

static inline bool bitset_has(const struct bitset *set, int index)
{
    return set->words[index / 64] >> index % 64 & 1;
}

/* The first member from `index` on, or -1. */
static inline int bitset_next(const struct bitset *set, int index)
{
    int word = index / 64;
    uint64_t rest = word < BITSET_WORDS ? set->words[word] >> index % 64 : 0;
    if (rest)
        return index + __builtin_ctzll(rest);
    uint64_t later = (uint64_t)set->used >> word >> 1;
    if (!later)
        return -1;
    word += 1 + __builtin_ctzll(later);
    return 64 * word + __builtin_ctzll(set->words[word]);
}

/* The set may change meanwhile. */
#define FOR_EACH_IN(index, set) for (int index = bitset_next(set, 0); index >= 0; index = bitset_next(set, index + 1))
