/* A body goes into the pair's own ring if that is large enough, and otherwise into the writer's pool. While other
 * readers keep the pool full, it passes through the ring in pieces. So no rank ever holds what a third one needs. */
#include "rings.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../kernels/copy.h"

enum { SMALLEST_MULTICAST = 256, LARGEST_UNANNOUNCED = 4096 };
enum change { NEW_FRAME = 1, NEW_ROOM = 2 };

/* Announcing. A store to a ring must not pass the look at the peer's flags that follows it, or a wake-up is missed. The
 * fence between them lasts until the store has reached the other core, so small frames share one. */

void rings_announce(struct segment *segment)
{
    if (!segment->unannounced)
        return;
    atomic_thread_fence(memory_order_seq_cst);
    for (struct channel *channel; (channel = segment->unannounced);) {
        segment->unannounced = channel->next_unannounced;
        if (channel->unannounced & NEW_FRAME)
            segment_tell(segment, channel->neighbour, channel->index_there);
        if (channel->unannounced & NEW_ROOM && ring_take_request(&channel->inbound))
            segment_wake(segment, channel->neighbour);
        channel->unannounced = 0;
    }
}

static void announce_soon(struct channel *channel, enum change change, const struct frame *frame)
{
    if (!channel->unannounced) {
        channel->next_unannounced = channel->shared->unannounced;
        channel->shared->unannounced = channel;
    }
    channel->unannounced |= change;
    if (frame->length > LARGEST_UNANNOUNCED)
        rings_announce(channel->shared);
}

/* Writing */

static bool has_room(struct channel *channel, const struct frame *frame)
{
    if (!ring_has_room(&channel->outbound, frame))
        return false;
    if (!(frame->flags & FRAME_POOLED))
        return true;
    const struct loans *loans = &channel->loans;
    uint64_t most_bytes = FRAMES_AHEAD * channel->frame_bytes + LONGEST_TYPE_HEADER - frame->length;
    if (loans->bytes > most_bytes || loans->made - loans->repaid == channel->outbound.slot_count)
        pool_collect(&channel->shared->pool, &channel->loans);
    return loans->bytes <= most_bytes && loans->made - loans->repaid < channel->outbound.slot_count;
}

/* A cramped writer asks even while it is awake, since the reader may sleep beside frames that it could take out of the
 * way: see is_worth_waiting. */
static void ask_for_room(struct channel *channel, enum need need)
{
    if (ring_ask_for_room(&channel->outbound, need) && need == CRAMPED)
        segment_wake(channel->shared, channel->neighbour);
}

static bool find_room(struct channel *channel, const struct frame *frame)
{
    if (has_room(channel, frame))
        return true;
    if (neighbour_has_left(channel->neighbour))
        channel_hang_up(channel);
    enum need need = frame->flags & FRAME_PIECE ? CRAMPED : FAR_AHEAD;
    if (need == FAR_AHEAD && !channel->shared->asleep)
        return false;
    ask_for_room(channel, need);
    return !channel->unwritable && has_room(channel, frame);
}

static bool tell_reader(struct channel *channel, const struct frame *frame, struct offer offer)
{
    if (offer.rest)
        channel->single_copy.next = offer;
    announce_soon(channel, NEW_FRAME, frame);
    return true;
}

/* The pool is full. If this very reader holds a part of it, we wait for that: it is cheaper than pieces. */
static bool send_in_pieces(struct channel *channel, const struct frame *frame, const char *type_header,
                           const char *data, const void *owner)
{
    ask_for_room(channel, CRAMPED);
    pool_collect(&channel->shared->pool, &channel->loans);
    if (neighbour_has_left(channel->neighbour))
        channel_hang_up(channel);
    if (channel->loans.bytes || channel->unwritable) {
        channel->cramped = true;
        return false;
    }
    channel->single_copy.owner = NULL;
    channel_add_to_backlog(channel, frame, type_header, data, 0, owner);
    channel_flush(channel);
    return true;
}

bool rings_send(struct channel *channel, struct frame frame, const char *type_header, const char *data,
                const void *owner, const struct multicast *multicast)
{
    struct ring *ring = &channel->outbound;
    struct offer offer = single_copy_offer(&channel->single_copy, ring, &frame, data, owner);
    bool fits_ring = frame.flags & FRAME_COPIED || frame.length + frame.type_header_bytes <= ring_largest_body(ring);
    channel->cramped = false;
    if (!fits_ring || (multicast->in_plan && frame.length >= SMALLEST_MULTICAST && !offer.rest)) {
        frame.flags = FRAME_POOLED;
        if (!find_room(channel, &frame))
            return false;
        if (pool_put(channel->shared, &frame, type_header, data, multicast)) {
            ring_refer(ring, &frame, channel->shared->pool.latest, offer);
            pool_lend(&channel->shared->pool, &channel->loans, &frame);
            return tell_reader(channel, &frame, offer);
        }
        frame.flags = 0;
        if (!fits_ring)
            return send_in_pieces(channel, &frame, type_header, data, owner);
    }
    if (!find_room(channel, &frame))
        return false;
    ring_write(ring, &frame, type_header, data, offer);
    return tell_reader(channel, &frame, offer);
}

size_t rings_write(struct channel *channel, const char *bytes, size_t size)
{
    size_t written = 0, most = smaller(ring_largest_body(&channel->outbound), channel->frame_bytes);
    while (written < size) {
        size_t length = smaller(size - written, most);
        struct frame piece = {.kind = FRAME_MORE, .flags = FRAME_PIECE, .total = length, .length = length};
        if (!find_room(channel, &piece))
            break;
        ring_write(&channel->outbound, &piece, NULL, bytes + written, (struct offer){0});
        announce_soon(channel, NEW_FRAME, &piece);
        written += length;
    }
    return written;
}

/* Reading */

static void release_slot(struct channel *channel)
{
    ring_release(&channel->inbound, &channel->head);
    announce_soon(channel, NEW_ROOM, &channel->head);
}

/* Adds the piece at the head to the input. Says whether that completes a frame, which is then the head. */
static bool join_piece(struct channel *channel)
{
    struct frame *head = &channel->head;
    if (!channel_reserve_input(channel, channel->end + head->length + 1))
        return false;
    copy_bytes(channel->input + channel->end, channel->body, head->length);
    channel->end += head->length;
    release_slot(channel);
    if (channel->end < sizeof *head)
        return false;
    memcpy(head, channel->input, sizeof *head);
    size_t size = sizeof *head + head->type_header_bytes + head->length;
    if (!frame_is_sound(head, channel->frame_bytes) || head->flags || channel->end > size) {
        channel_break(channel);
        return false;
    }
    if (channel->end < size) {
        channel_reserve_input(channel, size + 1);
        return false;
    }
    channel->type_header = channel->input + sizeof *head;
    channel->body = channel->type_header + head->type_header_bytes;
    return true;
}

bool rings_peek(struct channel *channel)
{
    while (!channel->ended) {
        enum ring_state state = ring_peek(&channel->inbound, &channel->head, &channel->body);
        if (state == RING_EMPTY && !channel->hung_up) {
            if (!neighbour_has_left(channel->neighbour))
                return false;
            channel_hang_up(channel); /* and look once more, for what it wrote just before */
        } else if (state == RING_READY && channel->head.flags & FRAME_PIECE) {
            if (join_piece(channel))
                return true;
        } else if (state == RING_READY && !channel->end) {
            channel->type_header = channel->body + channel->head.length;
            return true;
        } else {
            channel_break(channel);
        }
    }
    return false;
}

void rings_release(struct channel *channel)
{
    if (!channel->end) {
        release_slot(channel);
        return;
    }
    free(channel->input);
    channel->input = NULL;
    channel->end = channel->capacity = 0;
}
