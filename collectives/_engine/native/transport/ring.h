/* A one-way queue of frames in shared memory, with one writer and one reader.
 *
 * Each frame takes a slot, whose stamp tells the reader that it is complete. A small frame lies within its slot, so
 * that one cache line carries both the news and the data. A larger one lies in the data area, where both sides work
 * out the same place for it, or on the writer's board (see board.c). Every word has a single writer, apart from the
 * flags that ask for a wake-up.
 */
#pragma once

#include "distance.h"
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
    struct distance distance;
    const char *board;               /* the writer's, or NULL */
    uint64_t board_start, board_end; /* on it: what the writer has referred to, or the end of the reader's next frame */
};

enum ring_state { RING_EMPTY, RING_READY, RING_CORRUPT };

/* Of the data area, and of a board. */
size_t area_bytes(size_t frame_bytes);
size_t ring_bytes(size_t frame_bytes);
void ring_attach(struct ring *ring, char *memory, size_t frame_bytes);

/* False if there is no room. */
bool ring_write(struct ring *ring, const struct frame *frame, const char *description, const char *data,
                struct offer offer);
/* The same for a frame whose body is at `position` on the writer's board. */
bool ring_refer(struct ring *ring, const struct frame *frame, uint64_t position);
/* For the writer: the earliest position on its board that the reader may still read, or UINT64_MAX. */
uint64_t ring_board_needed(const struct ring *ring);
/* The description follows the data at `*body`. Both stay valid until ring_release. */
enum ring_state ring_peek(struct ring *ring, struct frame *frame, const char **body);
void ring_release(struct ring *ring, const struct frame *frame);

/* The offer of the frame that stands `ahead` places after the next one, if it is here. */
struct offer ring_offer(const struct ring *ring, unsigned ahead);
/* The reader has pulled what was offered up to this position. */
void ring_claim(struct ring *ring, uint64_t position);
uint64_t ring_claimed(const struct ring *ring);

/* Only a hint, for spreading.c: where the writer runs, or NO_CORE. */
enum { NO_CORE = -1 };
void ring_set_writers_core(struct ring *ring, int core);
int ring_writers_core(const struct ring *ring);

/* A side sets its flag, looks at the ring once more, and sleeps. The other takes the flag down and wakes it. */
enum ring_side { RING_READER, RING_WRITER };
void ring_set_asleep(struct ring *ring, enum ring_side side, bool asleep);
bool ring_must_wake(struct ring *ring, enum ring_side side);
