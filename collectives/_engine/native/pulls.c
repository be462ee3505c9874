#include "pulls.h"

#include <sys/uio.h>

/* A pull has a fixed cost of some microseconds, and keeps the engine from all else while it lasts. */
enum { SMALLEST_PULL = 256 << 10, LARGEST_PULL = 32 << 20 };

void pulls_begin_offer(struct pulls *pulls, const void *owner, const char *data, uint64_t total)
{
    pulls->owner = owner;
    pulls->next = (struct offer){data, pulls->end};
    pulls->end += total;
}

bool pulls_write(struct pulls *pulls, struct ring *ring, const struct frame *frame, const char *description,
                 const char *data, const void *owner)
{
    if (!owner || owner != pulls->owner || data != pulls->next.rest)
        return ring_write(ring, frame, description, data, (struct offer){0});
    struct offer offer = {data + frame->length, pulls->next.position + frame->length};
    struct frame flagged = *frame;
    flagged.flags = offer.position <= ring_claimed(ring) ? FRAME_PULLED : 0;
    if (!ring_write(ring, &flagged, description, data, offer))
        return false;
    pulls->next = offer;
    return true;
}

/* The kernel copies with `rep movsb`, which AMD processors run four times slower at these distances within a page. */
static bool is_slow_distance(const char *target, const char *source)
{
    uintptr_t distance = ((uintptr_t)target - (uintptr_t)source) % 4096;
    return distance > 0 && distance < 32;
}

size_t pulls_take(struct pulls *pulls, struct ring *ring, const struct frame *frame, char *target, size_t room)
{
    struct offer first = ring_offer(ring, 0), last = first;
    if (!pulls->writer || !first.rest || first.position <= pulls->claimed)
        return 0;
    /* What is in the ring already need not be pulled. */
    for (unsigned ahead = 1; ahead < FRAMES_IN_AREA; ahead++) {
        struct offer next = ring_offer(ring, ahead);
        if (!next.rest || next.position != last.position + frame->length)
            break;
        last = next;
    }
    size_t skipped = last.position - first.position + frame->length;
    size_t bytes = smaller(room - smaller(skipped, room), LARGEST_PULL);
    if (bytes < SMALLEST_PULL || is_slow_distance(target + skipped, last.rest))
        return 0;
    struct iovec ours = {target + skipped, bytes}, theirs = {(void *)last.rest, bytes};
    if (process_vm_readv(pulls->writer, &ours, 1, &theirs, 1, 0) != (ssize_t)bytes) {
        pulls->writer = 0;
        return 0;
    }
    ring_claim(ring, pulls->claimed = last.position + bytes);
    return skipped + bytes;
}
