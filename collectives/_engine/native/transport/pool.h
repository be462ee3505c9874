/* A rank's send buffer in shared memory, which all its neighbours read.
 *
 * It holds the bodies that are too large for a pair's ring, and those that go to several neighbours, which are then
 * written once. The frame in the ring only says where. Readers write nothing here: the writer sees from a ring which
 * frames have been taken, and keeps the accounts in its own memory. The pool is cut into blocks that are reused in any
 * order, so a slow reader keeps only those that it has yet to read.
 */
#pragma once

#include <sys/queue.h>

#include "ring.h"

enum { MOST_BLOCKS = 64 };

/* Names a body that is sent to several neighbours in a row. All zeros for one that is not. */
struct multicast {
    uint64_t group, number, tick, in_plan;
};

/* What one reader has yet to read, oldest first. */
struct loans {
    LIST_ENTRY(loans) in_list;
    const struct ring *ring;
    const struct neighbour *reader;
    bool written_off; /* its reader is lost, and may be gone */
    uint64_t made, repaid, bytes;
    struct loan {
        uint64_t slot;
        uint32_t block, bytes;
    } * items; /* one for each slot of the ring */
};

struct pool {
    char *memory;
    size_t block_bytes;
    unsigned references[MOST_BLOCKS];  /* loans, and one more on the current block */
    int free[MOST_BLOCKS], free_count; /* a stack, so that a block is reused while it is still in the cache */
    int current;
    size_t used;     /* of the current block */
    uint64_t latest; /* where the last body starts */
    struct multicast multicast;
    LIST_HEAD(, loans) borrowers;
};

struct segment;

size_t pool_block_bytes(size_t frame_bytes);
void pool_attach(struct pool *pool, char *memory, size_t frame_bytes, int blocks);

/* Makes the frame's body the `latest`, unless it is that already. False if there is no room. */
bool pool_put(struct segment *segment, const struct frame *frame, const char *type_header, const char *data,
              const struct multicast *multicast);
/* The ring's newest frame refers to the latest body. */
void pool_lend(struct pool *pool, struct loans *loans, const struct frame *frame);
/* Takes back what the reader has read. */
void pool_collect(struct pool *pool, struct loans *loans);
