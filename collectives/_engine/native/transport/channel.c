#include "channel.h"

#include <stdlib.h>
#include <string.h>

#include "../kernels/copy.h"
#include "rings.h"
#include "sockets.h"

void channel_open_socket(struct channel *channel, int socket, size_t frame_bytes)
{
    *channel = (struct channel){.socket = socket, .frame_bytes = frame_bytes};
}

bool channel_open_rings(struct channel *channel, struct segment *segment, int place, int stream, int index_there)
{
    const struct neighbour *neighbour = &segment->neighbours[place];
    struct geometry sizes = segment->geometry;
    *channel = (struct channel){
        .socket = -1,
        .frame_bytes = sizes.frame_bytes,
        .shared = segment,
        .neighbour = neighbour,
        .index_there = index_there,
        .loans = {.ring = &channel->outbound, .reader = neighbour},
        .single_copy = {.writer = neighbour->pid},
    };
    ring_attach(&channel->outbound, segment_ring(segment, place, segment->place, stream), sizes.ring_bytes,
                sizes.frame_bytes);
    ring_attach(&channel->inbound, segment_ring(segment, segment->place, place, stream), sizes.ring_bytes,
                sizes.frame_bytes);
    channel->inbound.pool = neighbour->pool;
    channel->inbound.pool_bytes = sizes.pool_blocks * pool_block_bytes(sizes.frame_bytes);
    return (channel->loans.items = malloc(channel->outbound.slot_count * sizeof *channel->loans.items)) != NULL;
}

static void drop_first_of_backlog(struct channel *channel)
{
    struct backlog *first = channel->backlog;
    channel->backlog = first->next;
    free(first);
}

void channel_stop_writing(struct channel *channel)
{
    channel->unwritable = channel->loans.written_off = true;
    while (channel->backlog)
        drop_first_of_backlog(channel);
}

void channel_hang_up(struct channel *channel)
{
    channel->hung_up = channel->readable = true;
    channel_stop_writing(channel);
}

void channel_break(struct channel *channel)
{
    channel_hang_up(channel);
    channel->ended = true;
    channel->has_head = channel->taking = channel->held = false;
}

void channel_close(struct channel *channel)
{
    channel_break(channel);
    if (channel->shared)
        segment_tell(channel->shared, channel->neighbour, channel->index_there); /* that we have left */
    free(channel->input);
    free(channel->loans.items);
    channel->input = NULL;
    channel->loans.items = NULL;
    channel->shared = NULL;
}

/* A frame can be neither completed nor left out, so the peer has to lose us. */
static void break_for_lack_of_memory(struct channel *channel)
{
    if (channel->shared) {
        segment_leave(channel->shared);
        segment_tell(channel->shared, channel->neighbour, channel->index_there);
    } else {
        shutdown(channel->socket, SHUT_RDWR);
    }
    channel_break(channel);
}

/* Sending */

size_t join_pieces(char *target, const struct iovec *pieces, size_t count, size_t skipped)
{
    size_t size = 0;
    for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
        size_t gone = smaller(skipped, piece->iov_len);
        if (gone < piece->iov_len)
            copy_bytes(target + size, (char *)piece->iov_base + gone, piece->iov_len - gone);
        size += piece->iov_len - gone;
        skipped -= gone;
    }
    return size;
}

void channel_add_to_backlog(struct channel *channel, const struct frame *frame, const char *type_header,
                            const char *data, size_t skipped, const void *owner)
{
    if (owner)
        channel->backlog_owner = owner;
    struct backlog *entry = malloc(sizeof *entry + sizeof *frame + frame->type_header_bytes + frame->length - skipped);
    if (!entry) {
        break_for_lack_of_memory(channel);
        return;
    }
    struct iovec pieces[] = {
        {(void *)frame, sizeof *frame}, {(void *)type_header, frame->type_header_bytes}, {(void *)data, frame->length}};
    *entry = (struct backlog){0};
    entry->size = join_pieces(entry->bytes, pieces, 3, skipped);
    *(channel->backlog ? &channel->backlog_end->next : &channel->backlog) = entry;
    channel->backlog_end = entry;
}

bool channel_flush(struct channel *channel)
{
    for (struct backlog *entry; (entry = channel->backlog); drop_first_of_backlog(channel)) {
        size_t written = (channel->shared ? rings_write : socket_write)(channel, entry->bytes + entry->written,
                                                                        entry->size - entry->written);
        if (channel->unwritable)
            return true;
        channel->flushed += written;
        if ((entry->written += written) < entry->size)
            return false;
        channel->backlog_owner = NULL; /* a frame of data is accepted only when the backlog is empty, so it was first */
    }
    return true;
}

bool channel_send(struct channel *channel, const struct frame *frame, const char *type_header, const char *data,
                  const void *owner, const struct multicast *multicast)
{
    if (!channel_flush(channel) || channel->unwritable) {
        channel->cramped = true;
        return false;
    }
    bool accepted = channel->shared ? rings_send(channel, *frame, type_header, data, owner, multicast)
                                    : socket_send(channel, *frame, type_header, data, owner);
    channel->sent += accepted;
    return accepted;
}

void channel_send_notice(struct channel *channel, const struct frame *frame)
{
    if (channel->unwritable)
        return;
    channel_end_burst(channel);
    if (!channel_send(channel, frame, NULL, NULL, NULL, &(struct multicast){0}) && !channel->unwritable) {
        channel_add_to_backlog(channel, frame, NULL, NULL, 0, NULL);
        channel->sent++;
    }
}

bool channel_is_drained(struct channel *channel)
{
    /* Closing a TCP socket that has unread input resets it, which throws away what the peer has not acknowledged. */
    return channel_flush(channel) && (channel->unwritable || channel->shared || socket_is_acknowledged(channel));
}

/* Receiving */

bool channel_reserve_input(struct channel *channel, size_t bytes)
{
    if (bytes <= channel->capacity)
        return true;
    char *larger = realloc(channel->input, bytes);
    if (!larger) {
        break_for_lack_of_memory(channel);
        return false;
    }
    channel->input = larger;
    channel->capacity = bytes;
    return true;
}

const struct frame *channel_peek(struct channel *channel)
{
    if (!channel->has_head && !channel->ended)
        channel->has_head = channel->shared ? rings_peek(channel) : socket_peek(channel);
    return channel->has_head ? &channel->head : NULL;
}

const char *channel_data(struct channel *channel)
{
    return channel->shared ? channel->body : socket_data(channel);
}

void channel_release(struct channel *channel)
{
    if (channel->shared)
        rings_release(channel);
    else if (!channel->taking)
        channel->start += channel->head.type_header_bytes + channel->head.length;
    channel->has_head = channel->taking = channel->held = false;
    channel->delivered = 0;
    channel->taken++;
}

bool channel_take(struct channel *channel, char *target, bool past_cache)
{
    if (!channel->shared && !socket_take(channel, target))
        return false;
    if (channel->shared && target && !(channel->head.flags & FRAME_COPIED))
        copy_bulk(target, channel->body, channel->head.length, past_cache);
    channel_release(channel);
    return true;
}

size_t channel_copy_directly(struct channel *channel, char *target, size_t room)
{
    bool in_ring = channel->shared && !channel->end;
    return in_ring ? single_copy_take(&channel->single_copy, &channel->inbound, &channel->head, target, room) : 0;
}

bool channel_may_have_frames(struct channel *channel)
{
    if (channel->ended)
        return false;
    return channel->shared ? channel_peek(channel) != NULL
                           : channel->readable || channel->has_head || channel->start < channel->end;
}
