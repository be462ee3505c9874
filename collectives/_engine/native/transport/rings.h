/* The side of a channel that puts its frames in the host's shared memory. Only channel.c calls these. */
#pragma once

#include "channel.h"

/* As channel_send, once the backlog is empty. */
bool rings_send(struct channel *channel, struct frame frame, const char *type_header, const char *data,
                const void *owner, const struct multicast *multicast);
/* Writes as many of a backlog's bytes as the ring takes at once, and says how many that were. */
size_t rings_write(struct channel *channel, const char *bytes, size_t size);

/* As channel_peek and channel_release. */
bool rings_peek(struct channel *channel);
void rings_release(struct channel *channel);
