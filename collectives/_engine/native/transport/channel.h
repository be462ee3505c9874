/* Frames to and from one peer, in order: over a socket (sockets.c), or through two rings in the host's shared memory
 * (rings.c). Nothing here blocks. */
#pragma once

#include <sys/uio.h>

#include "single_copy.h"
#include "segment.h"

struct channel {
    int socket; /* -1 if frames go through shared memory */
    size_t frame_bytes;
    struct segment *shared; /* NULL if they go over the socket */
    const struct neighbour *neighbour;
    int index_there; /* of this channel, among the peer's */
    struct ring inbound, outbound;
    struct loans loans;
    struct single_copy single_copy;
    unsigned unannounced; /* changes to the rings of which the peer has yet to be told */
    struct channel *next_unannounced;

    /* The next frame to come in, once channel_peek has returned it. */
    struct frame head;
    const char *type_header;
    const char *body;
    bool has_head;
    bool taking; /* channel_take has begun on it */
    size_t delivered;

    char *input; /* bytes `start` to `end` were read from the socket, or came in pieces, and are not yet used */
    size_t start, end, capacity;

    struct backlog *backlog, *backlog_end; /* accepted, and not yet written */
    const void *backlog_owner;             /* who sent the one frame of data in it; stays set if that frame is lost */

    /* Bursts of small frames: see sockets.c. */
    uint64_t in_a_row, waits; /* the frames sent since this rank had waited that many times */
    bool batching, owes_acknowledgement;

    bool readable; /* the socket may have input */
    bool held;     /* we see the next frame and leave it there, to hold its sender back */
    bool cramped;  /* the last frame was refused although few are in flight */
    bool hung_up;  /* nothing will come but what is here already */
    bool ended;    /* and that is used up */
    bool unwritable;
    uint64_t sent, taken; /* frames */
    uint64_t flushed;     /* bytes, from the backlog */
};

/* A frame, or the rest of one, that is accepted and not yet written: its header, its type header and its data. */
struct backlog {
    struct backlog *next;
    size_t size, written;
    char bytes[];
};

void channel_open_socket(struct channel *channel, int socket, size_t frame_bytes);
/* To the neighbour at `place`. False if there is no memory. */
bool channel_open_rings(struct channel *channel, struct segment *segment, int place, int stream, int index_there);
void channel_close(struct channel *channel);
/* Nothing more can be sent. */
void channel_stop_writing(struct channel *channel);
/* Expect nothing more from the peer. */
void channel_hang_up(struct channel *channel);
/* The peer broke the protocol: believe nothing more. */
void channel_break(struct channel *channel);

/* Accepts the whole frame, or nothing. What cannot be written at once may be copied to the backlog, for `owner`. */
bool channel_send(struct channel *channel, const struct frame *frame, const char *type_header, const char *data,
                  const void *owner, const struct multicast *multicast);
/* Accepts a frame with no body, however full the channel is. */
void channel_send_notice(struct channel *channel, const struct frame *frame);
/* Whether the backlog is empty. */
bool channel_flush(struct channel *channel);
/* This rank is about to wait, so no frame must be held for others to join it. */
void channel_end_burst(struct channel *channel);
/* Whether closing the socket now could lose nothing. */
bool channel_is_drained(struct channel *channel);

/* The next frame, once its header and type header are here. The type header lasts until one of the next three calls. */
const struct frame *channel_peek(struct channel *channel);
/* Its data, once all of it is here. The type header is valid again then. */
const char *channel_data(struct channel *channel);
/* Done with it, after channel_data has succeeded. */
void channel_release(struct channel *channel);
/* Instead of those two: move its data to `target`, or drop it if that is NULL. Call again until it returns true. */
bool channel_take(struct channel *channel, char *target, bool past_cache);
/* May come before channel_take: see single_copy_take. */
size_t channel_copy_directly(struct channel *channel, char *target, size_t room);

/* Whether channel_peek could find anything, apart from what a neighbour has yet to tell us of. */
bool channel_may_have_frames(struct channel *channel);

/* Tells the neighbours of the frames and the room that have come up. It is due before this rank waits or computes. */
void rings_announce(struct segment *segment);

/* For sockets.c and rings.c */

/* Copies the pieces to `target`, without their first `skipped` bytes, and returns the number of bytes. */
size_t join_pieces(char *target, const struct iovec *pieces, size_t count, size_t skipped);
/* Keeps a copy of the frame, without its first `skipped` bytes. */
void channel_add_to_backlog(struct channel *channel, const struct frame *frame, const char *type_header,
                            const char *data, size_t skipped, const void *owner);
/* Makes the input that large. If there is no memory, the channel breaks. */
bool channel_reserve_input(struct channel *channel, size_t bytes);
