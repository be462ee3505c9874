#include "single_copy.h"

#include <sys/random.h>
#include <sys/uio.h>

/* A single copy has a fixed cost of some microseconds, and keeps the engine from all else while it lasts. */
enum { SMALLEST_SINGLE_COPY = 256 << 10, LARGEST_SINGLE_COPY = 32 << 20 };

void single_copy_begin_offer(struct single_copy *single_copy, const void *owner, const char *data, uint64_t total)
{
    bool has_token = single_copy->token || getrandom(&single_copy->token, sizeof single_copy->token, GRND_NONBLOCK) > 0;
    single_copy->owner = has_token ? owner : NULL;
    single_copy->next = (struct offer){data, single_copy->end, &single_copy->token, single_copy->token};
    single_copy->end += total;
}

struct offer single_copy_offer(const struct single_copy *single_copy, const struct ring *ring, struct frame *frame,
                               const char *data, const void *owner)
{
    if (!owner || owner != single_copy->owner || data != single_copy->next.rest)
        return (struct offer){0};
    struct offer offer = single_copy->next;
    offer.rest += frame->length;
    offer.position += frame->length;
    frame->flags = offer.position <= ring_copied(ring) ? FRAME_COPIED : 0;
    return offer;
}

/* The kernel copies with `rep movsb`, which AMD processors run four times slower at these distances within a page. */
static bool is_slow_distance(const char *target, const char *source)
{
    uintptr_t distance = ((uintptr_t)target - (uintptr_t)source) % 4096;
    return distance > 0 && distance < 32;
}

static bool read_from_writer(struct single_copy *single_copy, struct offer offer, char *target, size_t bytes)
{
    uint64_t token = 0;
    struct iovec ours[] = {{&token, sizeof token}, {target, bytes}};
    struct iovec theirs[] = {{(void *)offer.witness, sizeof token}, {(void *)offer.rest, bytes}};
    ssize_t got = process_vm_readv(single_copy->writer, ours, 2, theirs, 2, 0);
    if (token != offer.token)
        single_copy->writer = 0; /* the kernel refuses, or has named the wrong process, as some sandboxes do */
    return single_copy->writer && got == (ssize_t)(sizeof token + bytes);
}

size_t single_copy_take(struct single_copy *single_copy, struct ring *ring, const struct frame *frame, char *target,
                        size_t room)
{
    struct offer first = ring_offer(ring, 0), last = first;
    if (!single_copy->writer || !first.rest || first.position <= single_copy->tried)
        return 0;
    /* What is in the ring already need not be read again. */
    for (unsigned ahead = 1; ahead < FRAMES_AHEAD; ahead++) {
        struct offer next = ring_offer(ring, ahead);
        if (!next.rest || next.position != last.position + frame->length)
            break;
        last = next;
    }
    size_t skipped = last.position - first.position + frame->length;
    size_t bytes = smaller(room - smaller(skipped, room), LARGEST_SINGLE_COPY);
    if (bytes < SMALLEST_SINGLE_COPY || is_slow_distance(target + skipped, last.rest))
        return 0;
    single_copy->tried = last.position + bytes;
    if (!read_from_writer(single_copy, last, target + skipped, bytes))
        return 0;
    ring_set_copied(ring, single_copy->tried);
    return skipped + bytes;
}
