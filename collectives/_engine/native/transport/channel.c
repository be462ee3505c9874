#include "channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "../kernels/copy.h"
#include "sockets.h"

struct backlog {
    struct backlog *next;
    size_t size, written;
    char bytes[];
};

bool channel_open(struct channel *channel, int socket, int memory, bool lower, size_t frame_bytes)
{
    *channel = (struct channel){.socket = socket, .frame_bytes = frame_bytes};
    if (memory < 0)
        return (channel->input = malloc(socket_input_capacity(frame_bytes))) != NULL;

    size_t size = ring_bytes(frame_bytes);
    char *shared = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (shared == MAP_FAILED)
        return false;
    madvise(shared, 2 * size, MADV_DONTFORK);
    channel->shared = shared;
    ring_attach(&channel->outbound, shared + (lower ? 0 : size), frame_bytes);
    ring_attach(&channel->inbound, shared + (lower ? size : 0), frame_bytes);

    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    channel->pulls.writer = peer.pid;
    return true;
}

static void drop_first_of_backlog(struct channel *channel)
{
    struct backlog *first = channel->backlog;
    channel->backlog = first->next;
    free(first);
}

void channel_stop_writing(struct channel *channel)
{
    channel->unwritable = true;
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
        munmap(channel->shared, 2 * ring_bytes(channel->frame_bytes));
    free(channel->input);
    channel->shared = channel->input = NULL;
}

static void wake_if_asleep(struct channel *channel, struct ring *ring, enum ring_side side)
{
    if (ring_must_wake(ring, side))
        send(channel->socket, "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Sending */

static bool tell_reader(struct channel *channel, bool written)
{
    channel->wants_room = !written;
    if (written)
        wake_if_asleep(channel, &channel->outbound, RING_READER);
    return written;
}

static bool send_by_ring(struct channel *channel, const struct frame *frame, const char *description, const char *data,
                         const void *owner)
{
    return tell_reader(channel, pulls_write(&channel->pulls, &channel->outbound, frame, description, data, owner));
}

/* Keep a copy of the pieces, without their first `skipped` bytes. */
static void add_to_backlog(struct channel *channel, const struct iovec *pieces, size_t count, size_t skipped,
                           size_t size)
{
    struct backlog *entry = malloc(sizeof *entry + size - skipped);
    if (!entry) {
        shutdown(channel->socket, SHUT_RDWR); /* a frame can be neither completed nor left out */
        channel_break(channel);
        return;
    }
    *entry = (struct backlog){0};
    entry->size = join_pieces(entry->bytes, pieces, count, skipped);
    *(channel->backlog ? &channel->backlog_end->next : &channel->backlog) = entry;
    channel->backlog_end = entry;
}

static bool send_by_socket(struct channel *channel, struct frame frame, const char *description, const char *data,
                           const void *owner)
{
    bool in_burst = socket_count_frame(channel, &frame);
    frame.flags = in_burst ? FRAME_IN_BURST : 0;
    struct iovec pieces[] = {
        {&frame, sizeof frame}, {(void *)description, frame.described}, {(void *)data, frame.length}};
    size_t size = sizeof frame + frame.described + frame.length, written = socket_write(channel, pieces, 3, size);
    if (channel->unwritable)
        return false;
    if (written < size) {
        add_to_backlog(channel, pieces, 3, written, size);
        channel->backlog_owner = owner;
    }
    if (in_burst)
        socket_start_batching(channel);
    return true;
}

bool channel_flush(struct channel *channel)
{
    for (struct backlog *entry; (entry = channel->backlog); drop_first_of_backlog(channel)) {
        if (channel->shared) {
            struct frame notice;
            memcpy(&notice, entry->bytes, sizeof notice);
            if (!send_by_ring(channel, &notice, NULL, NULL, NULL))
                return false;
            continue;
        }
        struct iovec rest = {entry->bytes + entry->written, entry->size - entry->written};
        size_t written = socket_write(channel, &rest, 1, rest.iov_len);
        if (channel->unwritable)
            return true;
        if ((entry->written += written) < entry->size)
            return false;
        channel->backlog_owner = NULL; /* a frame of data is accepted only when the backlog is empty, so it was first */
    }
    return true;
}

bool channel_send(struct channel *channel, const struct frame *frame, const char *description, const char *data,
                  const void *owner)
{
    if (!channel_flush(channel) || channel->unwritable)
        return false;
    bool accepted = channel->shared ? send_by_ring(channel, frame, description, data, owner)
                                    : send_by_socket(channel, *frame, description, data, owner);
    channel->sent += accepted;
    return accepted;
}

bool channel_refer(struct channel *channel, const struct frame *frame, uint64_t position)
{
    if (!channel_flush(channel) || channel->unwritable)
        return false;
    bool accepted = tell_reader(channel, ring_refer(&channel->outbound, frame, position));
    channel->sent += accepted;
    return accepted;
}

void channel_send_notice(struct channel *channel, const struct frame *frame)
{
    if (channel->unwritable)
        return;
    channel_end_burst(channel);
    add_to_backlog(channel, &(struct iovec){(void *)frame, sizeof *frame}, 1, 0, sizeof *frame);
    channel->sent++;
    channel_flush(channel);
}

bool channel_is_drained(struct channel *channel)
{
    /* Closing a TCP socket that has unread input resets it, which throws away what the peer has not acknowledged. */
    return channel_flush(channel) && (channel->unwritable || socket_is_acknowledged(channel));
}

/* Receiving */

static bool peek_at_ring(struct channel *channel)
{
    enum ring_state state = ring_peek(&channel->inbound, &channel->head, &channel->body);
    if (state == RING_READY)
        channel->description = channel->body + channel->head.length;
    else if (state == RING_CORRUPT || channel->hung_up)
        channel_break(channel);
    return state == RING_READY;
}

const struct frame *channel_peek(struct channel *channel)
{
    if (!channel->has_head && !channel->ended)
        channel->has_head = channel->shared ? peek_at_ring(channel) : socket_peek(channel);
    return channel->has_head ? &channel->head : NULL;
}

const char *channel_data(struct channel *channel)
{
    return channel->shared ? channel->body : socket_data(channel);
}

void channel_release(struct channel *channel)
{
    if (channel->shared) {
        ring_release(&channel->inbound, &channel->head);
        wake_if_asleep(channel, &channel->inbound, RING_WRITER);
    } else if (!channel->taking) {
        channel->start += channel->head.described + channel->head.length;
    }
    channel->has_head = channel->taking = channel->held = false;
    channel->delivered = 0;
    channel->taken++;
}

bool channel_take(struct channel *channel, char *target, bool past_cache)
{
    if (!channel->shared && !socket_take(channel, target))
        return false;
    if (channel->shared && target && !(channel->head.flags & FRAME_PULLED))
        copy_bulk(target, channel->body, channel->head.length, past_cache);
    channel_release(channel);
    return true;
}

size_t channel_pull(struct channel *channel, char *target, size_t room)
{
    return channel->shared ? pulls_take(&channel->pulls, &channel->inbound, &channel->head, target, room) : 0;
}

/* Sleeping */

short channel_events(const struct channel *channel)
{
    if (channel->hung_up)
        return 0;
    if (channel->shared)
        return POLLIN;
    return (channel->held ? 0 : POLLIN) | (channel->backlog ? POLLOUT : 0);
}

void channel_notice(struct channel *channel, short events)
{
    if (!channel->shared) {
        channel->readable |= (events & ~POLLOUT) != 0;
        return;
    }
    char rings[64];
    ssize_t got = recv(channel->socket, rings, sizeof rings, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        channel_hang_up(channel);
}

void channel_set_asleep(struct channel *channel, bool asleep)
{
    if (!channel->shared)
        return;
    ring_set_asleep(&channel->inbound, RING_READER, asleep && !channel->held);
    ring_set_asleep(&channel->outbound, RING_WRITER, asleep && channel->wants_room);
}
