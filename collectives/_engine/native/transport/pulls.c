#include "pulls.h"

#include <sys/random.h>
#include <sys/uio.h>

/* A pull has a fixed cost of some microseconds, and keeps the engine from all else while it lasts. */
enum { SMALLEST_PULL = 256 << 10, LARGEST_PULL = 32 << 20 };

void pulls_begin_offer(struct pulls *pulls, const void *owner, const char *data, uint64_t total)
{
    bool has_token = pulls->token || getrandom(&pulls->token, sizeof pulls->token, GRND_NONBLOCK) > 0;
    pulls->owner = has_token ? owner : NULL;
    pulls->next = (struct offer){data, pulls->end, &pulls->token, pulls->token};
    pulls->end += total;
}

struct offer pulls_offer(const struct pulls *pulls, const struct ring *ring, struct frame *frame, const char *data,
                         const void *owner)
{
    if (!owner || owner != pulls->owner || data != pulls->next.rest)
        return (struct offer){0};
    struct offer offer = pulls->next;
    offer.rest += frame->length;
    offer.position += frame->length;
    frame->flags = offer.position <= ring_claimed(ring) ? FRAME_PULLED : 0;
    return offer;
}

/* The kernel copies with `rep movsb`, which AMD processors run four times slower at these distances within a page. */
static bool is_slow_distance(const char *target, const char *source)
{
    uintptr_t distance = ((uintptr_t)target - (uintptr_t)source) % 4096;
    return distance > 0 && distance < 32;
}

static bool read_from_writer(struct pulls *pulls, struct offer offer, char *target, size_t bytes)
{
    uint64_t token = 0;
    struct iovec ours[] = {{&token, sizeof token}, {target, bytes}};
    struct iovec theirs[] = {{(void *)offer.witness, sizeof token}, {(void *)offer.rest, bytes}};
    ssize_t got = process_vm_readv(pulls->writer, ours, 2, theirs, 2, 0);
    if (token != offer.token)
        pulls->writer = 0; /* the kernel refuses, or has named the wrong process, as some sandboxes do */
    return pulls->writer && got == (ssize_t)(sizeof token + bytes);
}

size_t pulls_take(struct pulls *pulls, struct ring *ring, const struct frame *frame, char *target, size_t room)
{
    struct offer first = ring_offer(ring, 0), last = first;
    if (!pulls->writer || !first.rest || first.position <= pulls->tried)
        return 0;
    /* What is in the ring already need not be pulled. */
    for (unsigned ahead = 1; ahead < FRAMES_AHEAD; ahead++) {
        struct offer next = ring_offer(ring, ahead);
        if (!next.rest || next.position != last.position + frame->length)
            break;
        last = next;
    }
    size_t skipped = last.position - first.position + frame->length;
    size_t bytes = smaller(room - smaller(skipped, room), LARGEST_PULL);
    if (bytes < SMALLEST_PULL || is_slow_distance(target + skipped, last.rest))
        return 0;
    pulls->tried = last.position + bytes;
    if (!read_from_writer(pulls, last, target + skipped, bytes))
        return 0;
    ring_claim(ring, pulls->tried);
    return skipped + bytes;
}
