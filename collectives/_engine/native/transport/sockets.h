/* The side of a channel that puts its frames on a socket. Only channel.c calls these. */
#pragma once

#include "channel.h"

/* As channel_send, once the backlog is empty. */
bool socket_send(struct channel *channel, struct frame frame, const char *type_header, const char *data,
                 const void *owner);
/* Writes as many of the bytes as the socket takes at once, and says how many that were. */
size_t socket_write(struct channel *channel, const char *bytes, size_t size);
bool socket_is_acknowledged(const struct channel *channel);

/* As channel_peek, channel_data and channel_take. */
bool socket_peek(struct channel *channel);
const char *socket_data(struct channel *channel);
bool socket_take(struct channel *channel, char *target);
