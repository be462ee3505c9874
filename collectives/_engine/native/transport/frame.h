/* The unit that travels between two ranks: this header, a type header, and at most one chunk of data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LONGEST_TYPE_HEADER = 8192 };
#define LARGEST_TOTAL ((uint64_t)1 << 47)

enum frame_kind {
    FRAME_COLLECTIVE = 1,
    FRAME_MESSAGE,  /* the start of a message */
    FRAME_MORE,     /* its next chunk */
    FRAME_ABORT,    /* the sender has revoked the group, and this is its last frame of it on this channel */
    FRAME_FAREWELL, /* no more will come. Like any frame that its stream has no use for, it ends the channel */
};

enum frame_flag {
    FRAME_IN_BURST = 1, /* the frames after it may be waiting for its acknowledgement: see sockets.c */
    FRAME_COPIED = 2,   /* it comes without its data, which the receiver has already: see single_copy.h */
    FRAME_POOLED = 4,   /* its data and type header are in the sender's pool: see pool.h */
    FRAME_PIECE = 8,    /* its data is a piece of another frame, which found no room in the pool: see rings.c */
};

struct frame {
    uint64_t group;
    uint64_t number; /* of a collective on its group */
    uint64_t check;  /* the hash of a collective's arguments, or a message's tag */
    uint64_t total;  /* bytes in the whole span or message */
    uint32_t length; /* bytes of data in this frame */
    uint16_t type_header_bytes;
    uint8_t kind;
    uint8_t flags;
};

/* No length from a peer is used before it has passed this. */
static inline bool frame_is_sound(const struct frame *frame, size_t frame_bytes)
{
    return frame->kind >= FRAME_COLLECTIVE && frame->kind <= FRAME_FAREWELL && frame->length <= frame_bytes &&
           frame->length <= frame->total && frame->total <= LARGEST_TOTAL &&
           frame->type_header_bytes <= LONGEST_TYPE_HEADER;
}

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}
