/* A one-way queue of frames in shared memory, with one writer and one reader.
 *
 * Each frame takes a slot, whose stamp tells the reader that it is complete. A small frame lies within its slot, so
 * that one cache line carries both the news and the data. A larger one lies in the data area, where both sides work
 * out the same place for it. Every word has a single writer, apart from the flags that ask for a wake-up.
 */
#pragma once

#include "frame.h"

enum { FRAMES_IN_AREA = 5 };

/* Where the bytes that follow a frame's data are: in the writer's memory, and among all that the writer has offered.
 * See pulls.h. */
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
    int64_t next_trial;                  /* for the writer: see try_both_ways */
    int far_votes;
};

enum ring_state { RING_EMPTY, RING_READY, RING_CORRUPT };

size_t ring_bytes(size_t frame_bytes);
void ring_attach(struct ring *ring, char *memory, size_t frame_bytes);

/* False if there is no room. */
bool ring_write(struct ring *ring, const struct frame *frame, const char *description, const char *data,
                struct offer offer);
/* The description follows the data at `*body`. Both stay valid until ring_release. */
enum ring_state ring_peek(struct ring *ring, struct frame *frame, const char **body);
void ring_release(struct ring *ring, const struct frame *frame);

/* For the writer: whether the two sides seem to share no cache at present. */
bool ring_is_far(const struct ring *ring);
/* The offer of the frame that stands `ahead` places after the next one, if it is here. */
struct offer ring_offer(const struct ring *ring, unsigned ahead);
/* The reader has pulled what was offered up to this position. */
void ring_claim(struct ring *ring, uint64_t position);
uint64_t ring_claimed(const struct ring *ring);

/* Only a hint, for crowding.c: where the writer runs, or NO_CORE. */
enum { NO_CORE = -1 };
void ring_set_writers_core(struct ring *ring, int core);
int ring_writers_core(const struct ring *ring);

/* A side sets its flag, looks at the ring once more, and sleeps. The other takes the flag down and wakes it. */
enum ring_side { RING_READER, RING_WRITER };
void ring_set_asleep(struct ring *ring, enum ring_side side, bool asleep);
bool ring_must_wake(struct ring *ring, enum ring_side side);
