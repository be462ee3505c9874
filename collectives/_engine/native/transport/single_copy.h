/* A ring copies data twice. For a large span the reader may instead copy the rest of it from the writer's memory.
 *
 * The writer never waits for that. It sends the span through the ring as usual, and each frame offers the address of
 * what follows. A reader that takes the offer has the kernel copy those bytes, and then marks them as copied.
 * The writer leaves the data out of the frames that are so marked. Such a frame thus proves that the writer was alive
 * and still in its call when the copy had ended, and a random token, read with the data, that the copy came from that
 * very process. If the kernel refuses, nothing is marked.
 */
#pragma once

#include <sys/types.h>

#include "ring.h"

struct single_copy {
    /* For the writer: the span on offer, where its next frame begins, and the position of its end. */
    const void *owner;
    struct offer next;
    uint64_t end, token;
    /* For the reader */
    pid_t writer;   /* 0 once the kernel has refused */
    uint64_t tried; /* the position up to which it has copied, or failed to */
};

/* Offers the span that `owner` is about to send, in place of any earlier one. */
void single_copy_begin_offer(struct single_copy *single_copy, const void *owner, const char *data, uint64_t total);
/* What a frame that is about to be written offers, if it is of that span. Flags it if the reader has its data. */
struct offer single_copy_offer(const struct single_copy *single_copy, const struct ring *ring, struct frame *frame,
                               const char *data, const void *owner);
/* Takes the offer of the ring's next frame, if that pays. The frame's data is due at `target`, where `room` bytes are
 * left of the span. Says up to where, from `target`, the span will be filled without more data from the ring, or 0. */
size_t single_copy_take(struct single_copy *single_copy, struct ring *ring, const struct frame *frame, char *target,
                        size_t room);
