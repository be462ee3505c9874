/* A plan, as _schedules/plans.py describes it. Its peers are ranks within a group. */
#pragma once

#include <stdint.h>

#include "../kernels/kernels.h"

enum { LOCAL = -1, WHOLE = 0 };
enum { INPUT, OUTPUT, CARRY = -1, SECOND_CARRY = -2, STAGING = -3 };
enum instruction_kind { SEND, RECV, COPY, FOLD };

struct span {
    int buffer;
    unsigned first, last, parts;
    bool partial;
};

struct operand {
    int peer;
    struct span span;
};

struct instruction {
    enum instruction_kind kind;
    int delay;
    unsigned contributors, multicast;
    bool offered, ends_phase;
    struct span extent;
    size_t operand_count;
    struct operand *operands;
};

struct plan {
    uint64_t chunk_bytes;
    unsigned carries;
    struct span staging;
    size_t instruction_count, buffer_count;
    struct instruction *instructions;
    int size;    /* of its groups */
    bool *hears; /* for each rank, whether anything comes from it */
    bool hears_any, folds;
};

/* Where part `part` of `parts` starts, among `count` elements. */
static inline uint64_t edge_of(uint64_t count, unsigned part, unsigned parts)
{
    return parts <= 1 ? count * part : count * part / parts;
}
