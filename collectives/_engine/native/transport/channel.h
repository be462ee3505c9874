/* Frames to and from one peer, in order: over a socket, or through two rings with the socket as their doorbell.
 * Nothing here blocks. */
#pragma once

#include "frame.h"
#include "pulls.h"

struct channel {
    int socket;
    size_t frame_bytes;
    char *shared; /* NULL if frames go over the socket */
    struct ring inbound, outbound;
    struct pulls pulls;

    /* The next frame to come in, once channel_peek has given it. */
    struct frame head;
    const char *description;
    const char *body;
    bool has_head;
    bool taking; /* channel_take has begun on it */
    size_t delivered;

    char *input; /* bytes `start` to `end` were read from the socket and not yet used */
    size_t start, end;

    struct backlog *backlog, *backlog_end; /* accepted, and not yet written */
    const void *backlog_owner;             /* who sent the one frame of data in it; stays set if that frame is lost */

    /* Bursts of small frames: see sockets.c. */
    uint64_t in_a_row, waits; /* the frames sent since this rank had waited that many times */
    bool batching, owes_acknowledgement;

    bool readable;   /* the socket may have input */
    bool held;       /* we see the next frame and leave it there, to hold its sender back */
    bool wants_room; /* the last frame did not fit the ring */
    bool hung_up;    /* nothing will come but what is here already */
    bool ended;      /* and that is used up */
    bool unwritable;
    uint64_t sent, taken; /* frames */
};

/* `memory` is the descriptor of two rings, or -1. The sides differ in `lower`. False, with errno, on failure. */
bool channel_open(struct channel *channel, int socket, int memory, bool lower, size_t frame_bytes);
void channel_close(struct channel *channel);
/* Nothing more can be sent. */
void channel_stop_writing(struct channel *channel);
/* Expect nothing more from the peer. */
void channel_hang_up(struct channel *channel);
/* The peer broke the protocol: believe nothing more. */
void channel_break(struct channel *channel);

/* Accepts the whole frame, or nothing. What a socket does not take at once is copied to the backlog, for `owner`. */
bool channel_send(struct channel *channel, const struct frame *frame, const char *description, const char *data,
                  const void *owner);
/* The same for a frame whose body is at `position` on our board. */
bool channel_refer(struct channel *channel, const struct frame *frame, uint64_t position);
/* Accepts a frame with no body, however full the channel is. */
void channel_send_notice(struct channel *channel, const struct frame *frame);
/* Whether the backlog is empty. */
bool channel_flush(struct channel *channel);
/* This rank is about to wait, so no frame must be held for others to join it. */
void channel_end_burst(struct channel *channel);
/* Whether closing the socket now could lose nothing. */
bool channel_is_drained(struct channel *channel);

/* The next frame, once its header and description are here. The description lasts until one of the next three calls. */
const struct frame *channel_peek(struct channel *channel);
/* Its data, once all of it is here. The description is valid again then. */
const char *channel_data(struct channel *channel);
/* Done with it, after channel_data has succeeded. */
void channel_release(struct channel *channel);
/* Instead of those two: move its data to `target`, or drop it if that is NULL. Call again until it gives true. */
bool channel_take(struct channel *channel, char *target, bool past_cache);
/* May come before channel_take: see pulls_take. */
size_t channel_pull(struct channel *channel, char *target, size_t room);

/* For poll(): the events to wait for, and what to do when there were some. */
short channel_events(const struct channel *channel);
void channel_notice(struct channel *channel, short events);
/* Ask the peer to ring the doorbell when a ring changes, or stop asking. */
void channel_set_asleep(struct channel *channel, bool asleep);
