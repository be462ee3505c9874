/* A one-way queue of frames in shared memory, with one writer and one reader.
 *
 * Each frame takes a slot, whose stamp tells the reader that it is complete. A small frame lies within its slot, so
 * that one cache line carries both the news and the data. A larger one lies in the data area, where both sides work
 * out the same place for it, or in the writer's pool. Every word has a single writer, apart from the flag that asks
 * for a wake-up.
 */
#pragma once

#include "frame.h"

/* A writer may run this many full frames ahead of its reader. */
enum { FRAMES_AHEAD = 5 };

/* Where the bytes that follow a frame's data are: in the writer's memory, and among all that the writer has offered.
 * See single_copy.h. */
struct offer {
    const char *rest; /* NULL for no offer */
    uint64_t position;
    const uint64_t *witness; /* also in the writer's memory, where it holds `token` */
    uint64_t token;
};

/* One side's view of a ring. */
struct ring {
    struct ring_header *header;
    struct slot *slots;
    char *data;
    uint64_t slot_count, data_bytes, frame_bytes;
    uint64_t slots_passed, bytes_passed; /* written or read so far, counting the bytes skipped at the end of the area */
    uint64_t position;                   /* bytes_passed, within the area */
    uint64_t slots_freed, bytes_freed;   /* for the writer: the reader's counts when it last looked */
    const char *pool;                    /* for the reader: the writer's */
    uint64_t pool_bytes;
};

enum ring_state { RING_EMPTY, RING_READY, RING_CORRUPT };

void ring_attach(struct ring *ring, char *memory, size_t ring_bytes, size_t frame_bytes);

/* The largest body that the data area takes without leaving the writer stuck behind it. */
size_t ring_largest_body(const struct ring *ring);
bool ring_has_room(struct ring *ring, const struct frame *frame);
/* Both need room. The second is for a frame that is flagged as pooled, and whose body is at `position` in the pool. */
void ring_write(struct ring *ring, const struct frame *frame, const char *type_header, const char *data,
                struct offer offer);
void ring_refer(struct ring *ring, const struct frame *frame, uint64_t position, struct offer offer);
uint64_t ring_slots_read(const struct ring *ring);

/* The type header follows the data at `*body`. Both stay valid until ring_release. */
enum ring_state ring_peek(struct ring *ring, struct frame *frame, const char **body);
void ring_release(struct ring *ring, const struct frame *frame);

/* The offer of the frame that stands `ahead` places after the next one, if it is here. */
struct offer ring_offer(const struct ring *ring, unsigned ahead);
/* The reader has copied what was offered up to this position. */
void ring_set_copied(struct ring *ring, uint64_t position);
uint64_t ring_copied(const struct ring *ring);

/* A writer asks for a wake-up, looks for room once more, and sleeps. The reader takes the request and wakes it. */
enum need { FAR_AHEAD = 1, CRAMPED /* stuck although few frames are in flight */ };
/* Says whether the request is new. */
bool ring_ask_for_room(struct ring *ring, enum need need);
bool ring_writer_is_cramped(const struct ring *ring);
bool ring_take_request(struct ring *ring);
