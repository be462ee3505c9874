/* The side of a channel that has no rings, and puts its frames on the socket. Only channel.c calls these. */
#pragma once

#include <sys/uio.h>

#include "channel.h"

size_t socket_input_capacity(size_t frame_bytes);
/* Copies the pieces to `target`, without their first `skipped` bytes, and gives the number of bytes. */
size_t join_pieces(char *target, const struct iovec *pieces, size_t count, size_t skipped);

/* Writes as much of the pieces' `size` bytes as the socket takes at once, and says how much that was. */
size_t socket_write(struct channel *channel, struct iovec *pieces, size_t count, size_t size);
/* Counts a frame that is about to be written, and says whether it belongs to a burst. */
bool socket_count_frame(struct channel *channel, const struct frame *frame);
/* After such a frame: lets the next ones share packets. */
void socket_start_batching(struct channel *channel);
bool socket_is_acknowledged(const struct channel *channel);

/* As channel_peek, channel_data and channel_take. */
bool socket_peek(struct channel *channel);
const char *socket_data(struct channel *channel);
bool socket_take(struct channel *channel, char *target);
