#include "channel.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "copy.h"

/* A read for a header takes in up to this much. The rest of a large frame goes straight to where it is wanted. */
enum { READ_AHEAD = 16384 };
/* Joining a frame this small costs less than the kernel takes to gather its pieces. */
enum { LARGEST_JOINED = 4608 };

struct backlog {
    struct backlog *next;
    size_t size, written;
    char bytes[];
};

static size_t input_capacity(const struct channel *channel)
{
    return channel->frame_bytes + LONGEST_DESCRIPTION + 2 * READ_AHEAD;
}

bool channel_open(struct channel *channel, int socket, int memory, bool lower, size_t frame_bytes)
{
    *channel = (struct channel){.socket = socket, .frame_bytes = frame_bytes};
    if (memory < 0)
        return (channel->input = malloc(input_capacity(channel))) != NULL;

    size_t size = ring_bytes(frame_bytes);
    char *shared = mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (shared == MAP_FAILED)
        return false;
    madvise(shared, 2 * size, MADV_DONTFORK);
    channel->shared = shared;
    ring_attach(&channel->outbound, shared + (lower ? 0 : size), frame_bytes);
    ring_attach(&channel->inbound, shared + (lower ? size : 0), frame_bytes);
    return true;
}

static void drop_first_of_backlog(struct channel *channel)
{
    struct backlog *first = channel->backlog;
    channel->backlog = first->next;
    free(first);
}

static void stop_writing(struct channel *channel)
{
    channel->unwritable = true;
    while (channel->backlog)
        drop_first_of_backlog(channel);
}

void channel_hang_up(struct channel *channel)
{
    channel->hung_up = channel->readable = true;
    stop_writing(channel);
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

static bool write_to_ring(struct channel *channel, const struct frame *frame, const char *description, const char *data)
{
    channel->wants_room = !ring_write(&channel->outbound, frame, description, data);
    if (!channel->wants_room)
        wake_if_asleep(channel, &channel->outbound, RING_READER);
    return !channel->wants_room;
}

/* Copies the pieces to `target`, without their first `skipped` bytes, and gives the number of bytes. */
static size_t join(char *target, const struct iovec *pieces, size_t count, size_t skipped)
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

static size_t write_to_socket(struct channel *channel, struct iovec *pieces, size_t count, size_t size)
{
    char joined[LARGEST_JOINED];
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    ssize_t written = size <= sizeof joined ? send(channel->socket, joined, join(joined, pieces, count, 0), flags)
                                            : sendmsg(channel->socket, &message, flags);
    if (written < 0 && errno != EAGAIN && errno != EINTR)
        stop_writing(channel);
    return written < 0 ? 0 : (size_t)written;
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
    entry->size = join(entry->bytes, pieces, count, skipped);
    *(channel->backlog ? &channel->backlog_end->next : &channel->backlog) = entry;
    channel->backlog_end = entry;
}

bool channel_send(struct channel *channel, const struct frame *frame, const char *description, const char *data,
                  const void *owner)
{
    if (!channel_flush(channel) || channel->unwritable)
        return false;
    if (channel->shared) {
        bool written = write_to_ring(channel, frame, description, data);
        channel->sent += written;
        return written;
    }
    struct iovec pieces[] = {
        {(void *)frame, sizeof *frame}, {(void *)description, frame->described}, {(void *)data, frame->length}};
    size_t size = sizeof *frame + frame->described + frame->length, written = write_to_socket(channel, pieces, 3, size);
    if (channel->unwritable)
        return false;
    if (written < size) {
        add_to_backlog(channel, pieces, 3, written, size);
        channel->backlog_owner = owner;
    }
    channel->sent++;
    return true;
}

void channel_send_notice(struct channel *channel, const struct frame *frame)
{
    if (channel->unwritable)
        return;
    add_to_backlog(channel, &(struct iovec){(void *)frame, sizeof *frame}, 1, 0, sizeof *frame);
    channel->sent++;
    channel_flush(channel);
}

bool channel_flush(struct channel *channel)
{
    for (struct backlog *entry; (entry = channel->backlog);) {
        if (channel->shared) {
            struct frame notice;
            memcpy(&notice, entry->bytes, sizeof notice);
            if (!write_to_ring(channel, &notice, NULL, NULL))
                return false;
        } else {
            struct iovec rest = {entry->bytes + entry->written, entry->size - entry->written};
            size_t written = write_to_socket(channel, &rest, 1, rest.iov_len);
            if (channel->unwritable)
                return true;
            if ((entry->written += written) < entry->size)
                return false;
        }
        drop_first_of_backlog(channel);
        channel->backlog_owner = NULL; /* a frame of data is accepted only when the backlog is empty, so it was first */
    }
    return true;
}

bool channel_is_drained(struct channel *channel)
{
    /* Closing a TCP socket that has unread input resets it, which throws away what the peer has not acknowledged. */
    int unacknowledged = 0, family = AF_UNIX;
    socklen_t size = sizeof family;
    if (!channel_flush(channel))
        return false;
    getsockopt(channel->socket, SOL_SOCKET, SO_DOMAIN, &family, &size);
    return channel->unwritable || family == AF_UNIX || ioctl(channel->socket, SIOCOUTQ, &unacknowledged) ||
           !unacknowledged;
}

/* Receiving */

static size_t read_from_socket(struct channel *channel, struct iovec *pieces, size_t count)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t got = count == 1 ? recv(channel->socket, pieces->iov_base, pieces->iov_len, MSG_DONTWAIT)
                             : recvmsg(channel->socket, &message, MSG_DONTWAIT);
    if (got > 0)
        return (size_t)got;
    channel->readable = false;
    if (got == 0 || (errno != EAGAIN && errno != EINTR) || channel->hung_up)
        channel_break(channel);
    return 0;
}

/* Whether `wanted` bytes are in the input. A read asks for `ahead` more. */
static bool fill_input(struct channel *channel, size_t wanted, size_t ahead)
{
    size_t here = channel->end - channel->start;
    if (here >= wanted)
        return true;
    if (!here || channel->start + wanted + ahead > input_capacity(channel)) {
        memmove(channel->input, channel->input + channel->start, here);
        channel->start = 0;
        channel->end = here;
    }
    channel->end += read_from_socket(channel, &(struct iovec){channel->input + channel->end, wanted - here + ahead}, 1);
    return channel->end - channel->start >= wanted;
}

static bool peek_at_socket(struct channel *channel)
{
    if (!fill_input(channel, sizeof channel->head, READ_AHEAD))
        return false;
    memcpy(&channel->head, channel->input + channel->start, sizeof channel->head);
    if (!frame_is_sound(&channel->head, channel->frame_bytes)) {
        channel_break(channel);
        return false;
    }
    if (!fill_input(channel, sizeof channel->head + channel->head.described, READ_AHEAD))
        return false;
    channel->start += sizeof channel->head;
    channel->description = channel->input + channel->start;
    return true;
}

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
        channel->has_head = channel->shared ? peek_at_ring(channel) : peek_at_socket(channel);
    return channel->has_head ? &channel->head : NULL;
}

const char *channel_data(struct channel *channel)
{
    if (channel->shared)
        return channel->body;
    bool complete = fill_input(channel, channel->head.described + channel->head.length, sizeof channel->head);
    channel->description = channel->input + channel->start;
    return complete ? channel->description + channel->head.described : NULL;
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

static bool take_from_socket(struct channel *channel, char *target)
{
    if (!channel->taking)
        channel->start += channel->head.described;
    channel->taking = true;
    for (size_t left; (left = channel->head.length - channel->delivered);) {
        size_t got = smaller(channel->end - channel->start, left);
        if (got) {
            if (target)
                copy_bytes(target + channel->delivered, channel->input + channel->start, got);
            channel->start += got;
        } else if (target) {
            /* The next header comes along for free. */
            struct iovec pieces[] = {{target + channel->delivered, left}, {channel->input, sizeof channel->head}};
            if (!(got = read_from_socket(channel, pieces, 2)))
                return false;
            channel->start = 0;
            channel->end = got > left ? got - left : 0;
        } else if (!fill_input(channel, 1, left)) {
            return false;
        }
        channel->delivered += smaller(got, left);
    }
    return true;
}

bool channel_take(struct channel *channel, char *target, bool past_cache)
{
    if (!channel->shared && !take_from_socket(channel, target))
        return false;
    if (channel->shared && target)
        copy_bulk(target, channel->body, channel->head.length, past_cache);
    channel_release(channel);
    return true;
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
