/* The memory that the ranks of a host share.
 *
 * Each rank has a control block, a pool (see pool.h), and a small ring from every neighbour on each stream. The control
 * block says which rings have news, so that a reader need not scan them, and whether its rank sleeps. A sleeper is
 * woken by a datagram to its doorbell, a socket that epoll can watch. Nothing here is a lock: a rank that is stopped or
 * killed at any point keeps nobody from anything but its own data.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "../bitset.h"
#include "pool.h"

enum { NO_CORE = -1 };

struct geometry {
    size_t frame_bytes, ring_bytes, pool_blocks;
};

struct neighbour {
    struct control_block *control;
    const char *pool;
    pid_t pid;
    struct sockaddr_un doorbell;
    socklen_t doorbell_length;
};

/* One rank's view of it. */
struct segment {
    char *memory;
    struct geometry geometry;
    int count, place;             /* the ranks on the host, and ours among them */
    struct neighbour *neighbours; /* by place, with this rank itself */
    int doorbell, prober;
    bool asleep;
    struct channel *unannounced; /* a list: see rings.c */
    struct pool pool;
};

size_t segment_bytes(struct geometry geometry, int count);
/* The caller then fills in each neighbour's pid and doorbell. NULL, with errno, on failure. */
struct segment *segment_open(int memory, int doorbell, struct geometry geometry, int count, int place);
void segment_close(struct segment *segment);
char *segment_ring(const struct segment *segment, int reader, int writer, int stream);

/* Tells a neighbour that its channel `index` has a new frame. */
void segment_tell(struct segment *segment, const struct neighbour *reader, int index);
void segment_wake(struct segment *segment, const struct neighbour *sleeper);
/* Adds the channels that have told us of something since the last call. `words` covers all channels. */
void segment_collect_news(struct segment *segment, struct bitset *channels, int words);

/* A rank says that it sleeps, looks at everything once more, and only then does sleep. */
void segment_set_asleep(struct segment *segment, bool asleep);
void segment_silence_doorbell(struct segment *segment);

/* This rank will read and write no more. It has yet to tell its neighbours. */
void segment_leave(struct segment *segment);
bool neighbour_has_left(const struct neighbour *neighbour);
/* Whether it has left, or its process has ended. That takes a system call. */
bool neighbour_is_gone(const struct segment *segment, const struct neighbour *neighbour);

/* Only a hint, for spreading.c: where a rank runs, or NO_CORE. */
void segment_set_core(struct segment *segment, int core);
int neighbour_core(const struct neighbour *neighbour);
