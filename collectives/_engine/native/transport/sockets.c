#include "sockets.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../kernels/copy.h"

/* A read for a header takes in up to this much. The rest of a large frame goes straight to where it is wanted. */
enum { READ_AHEAD = 16384 };
/* Joining a frame this small costs less than the kernel takes to gather its pieces. */
enum { LARGEST_JOINED = 4608 };
enum { FRAMES_BEFORE_BURST = 8, LARGEST_IN_BURST = 16384 };

/* Bursts. A packet costs many times more than a small frame. So once a rank has sent several such frames without
 * waiting for anything, we turn Nagle's algorithm on: while a packet is unacknowledged, the kernel collects the next.
 * The sender turns it off as soon as it waits, and the receiver, when it runs out of input, acknowledges at once
 * instead of after the usual 40 ms. A frame that is waited for is thus held for no longer than a round trip. */

static void set_tcp_option(const struct channel *channel, int option, int value)
{
    setsockopt(channel->socket, IPPROTO_TCP, option, &value, sizeof value);
}

static bool count_frame(struct channel *channel, const struct frame *frame)
{
    if (frame->length > LARGEST_IN_BURST)
        channel_end_burst(channel);
    return ++channel->in_a_row > FRAMES_BEFORE_BURST;
}

static void start_batching(struct channel *channel)
{
    if (!channel->batching)
        set_tcp_option(channel, TCP_NODELAY, false);
    channel->batching = true;
}

void channel_end_burst(struct channel *channel)
{
    if (channel->batching)
        set_tcp_option(channel, TCP_NODELAY, true);
    channel->batching = false;
    channel->in_a_row = 0;
}

static void acknowledge_burst(struct channel *channel)
{
    if (channel->owes_acknowledgement && channel->head.flags & FRAME_IN_BURST)
        set_tcp_option(channel, TCP_QUICKACK, true);
    channel->owes_acknowledgement = false;
}

/* Whether the call that has just failed ends the connection. EFAULT is the fault of the program's own memory, such as
 * a mapped file that was truncated. It gets the signal that it would have got from any other use of that memory. */
static bool is_fatal(int error)
{
    if (error == EFAULT)
        kill(getpid(), SIGBUS);
    return error != EAGAIN && error != EINTR;
}

/* Writing */

static size_t write_pieces(struct channel *channel, struct iovec *pieces, size_t count, size_t size)
{
    char joined[LARGEST_JOINED];
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    ssize_t written = size <= sizeof joined
                          ? send(channel->socket, joined, join_pieces(joined, pieces, count, 0), flags)
                          : sendmsg(channel->socket, &message, flags);
    if (written < 0 && is_fatal(errno))
        channel_stop_writing(channel);
    return written < 0 ? 0 : (size_t)written;
}

bool socket_send(struct channel *channel, struct frame frame, const char *type_header, const char *data,
                 const void *owner)
{
    bool in_burst = count_frame(channel, &frame);
    frame.flags = in_burst ? FRAME_IN_BURST : 0;
    struct iovec pieces[] = {
        {&frame, sizeof frame}, {(void *)type_header, frame.type_header_bytes}, {(void *)data, frame.length}};
    size_t size = sizeof frame + frame.type_header_bytes + frame.length,
           written = write_pieces(channel, pieces, 3, size);
    if (channel->unwritable)
        return false;
    if (written < size)
        channel_add_to_backlog(channel, &frame, type_header, data, written, owner);
    if (in_burst)
        start_batching(channel);
    return true;
}

size_t socket_write(struct channel *channel, const char *bytes, size_t size)
{
    return write_pieces(channel, &(struct iovec){(void *)bytes, size}, 1, size);
}

bool socket_is_acknowledged(const struct channel *channel)
{
    int unacknowledged = 0;
    return ioctl(channel->socket, SIOCOUTQ, &unacknowledged) || !unacknowledged;
}

/* Reading */

static size_t read_pieces(struct channel *channel, struct iovec *pieces, size_t count)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t got = count == 1 ? recv(channel->socket, pieces->iov_base, pieces->iov_len, MSG_DONTWAIT)
                             : recvmsg(channel->socket, &message, MSG_DONTWAIT);
    if (got > 0) {
        channel->owes_acknowledgement = true;
        return (size_t)got;
    }
    channel->readable = false;
    if (got == 0 || is_fatal(errno) || channel->hung_up)
        channel_break(channel);
    else
        acknowledge_burst(channel);
    return 0;
}

/* Whether `wanted` bytes are in the input. A read asks for `ahead` more. */
static bool fill_input(struct channel *channel, size_t wanted, size_t ahead)
{
    size_t here = channel->end - channel->start;
    if (here >= wanted)
        return true;
    if (channel->start && (!here || channel->start + wanted + ahead > channel->capacity)) {
        memmove(channel->input, channel->input + channel->start, here);
        channel->start = 0;
        channel->end = here;
    }
    if (!channel_reserve_input(channel, wanted + ahead))
        return false;
    channel->end += read_pieces(channel, &(struct iovec){channel->input + channel->end, wanted - here + ahead}, 1);
    return channel->end - channel->start >= wanted;
}

bool socket_peek(struct channel *channel)
{
    if (!fill_input(channel, sizeof channel->head, READ_AHEAD))
        return false;
    memcpy(&channel->head, channel->input + channel->start, sizeof channel->head);
    if (!frame_is_sound(&channel->head, channel->frame_bytes)) {
        channel_break(channel);
        return false;
    }
    if (!fill_input(channel, sizeof channel->head + channel->head.type_header_bytes, READ_AHEAD))
        return false;
    channel_end_burst(channel); /* this is a conversation */
    channel->start += sizeof channel->head;
    channel->type_header = channel->input + channel->start;
    return true;
}

const char *socket_data(struct channel *channel)
{
    bool complete = fill_input(channel, channel->head.type_header_bytes + channel->head.length, sizeof channel->head);
    channel->type_header = channel->input + channel->start;
    return complete ? channel->type_header + channel->head.type_header_bytes : NULL;
}

bool socket_take(struct channel *channel, char *target)
{
    if (!channel->taking)
        channel->start += channel->head.type_header_bytes;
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
            if (!(got = read_pieces(channel, pieces, 2)))
                return false;
            channel->start = 0;
            channel->end = got > left ? got - left : 0;
        } else if (!fill_input(channel, 1, smaller(left, 4 * READ_AHEAD))) {
            return false;
        }
        channel->delivered += smaller(got, left);
    }
    return true;
}
