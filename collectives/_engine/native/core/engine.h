/* The state of the native engine, which knows nothing of Python. All of it is guarded by the engine's one lock.
 *
 *   groups.c       groups and their failure
 *   collective.c   runs a plan
 *   unexpected.c   a collective's frames that come before their turn
 *   sends.c        messages on their way out,
 *   receives.c     and their matching as they come in
 *   progress.c     moves all of those along, and sleeps until they can move
 *   waiting.c      a caller that waits: when it spins, yields and sleeps
 *   spreading.c    spreads ranks that share cores evenly over them
 *   background.c   the thread that works while callers compute
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "../transport/channel.h"
#include "buffer.h"
#include "plan.h"

enum { WILDCARD = -1, GROUP_BUCKETS = 256 };
#define LARGEST_TAG INT32_MAX /* larger ones are receipts: see receives.c */
enum stream { COLLECTIVES, MESSAGES, STREAMS };

/* As `Fault` in interface.py. */
enum fault {
    NO_FAULT,
    FAULT_MISMATCH,
    FAULT_BUFFER_MISMATCH,
    FAULT_LOST,
    FAULT_PEER_REVOKED,
    FAULT_NO_MEMORY,
    FAULT_REVOKED
};

struct failure {
    enum fault fault;
    int peer;
    uint64_t number;
};

static inline struct failure because(enum fault fault, int peer)
{
    return (struct failure){fault, peer, 0};
}

#define SUCCESS because(NO_FAULT, -1)
#define REVOKED because(FAULT_REVOKED, -1)

/* An operation: one collective, send, receive or probe. */

enum op_kind { OP_COLLECTIVE, OP_SEND, OP_RECV, OP_PROBE };

struct collective {
    const struct plan *plan;
    uint64_t check;              /* a hash of what the ranks must agree on */
    uint64_t count, chunk;       /* in elements */
    size_t width, partial_width; /* of an element, and of one in an unfinished fold */
    struct kernel kernel;
    struct buffer scratch; /* the carries, then the staging */
    uint64_t carry_bytes;
    size_t awaited;     /* the operand that the present fold last found missing, or 0 */
    size_t phase, next; /* the instructions at which the phase began, and that it has come to */
    int64_t tick;
    bool more; /* a later tick has work */
};

struct transfer {
    int peer;
    int place; /* of the sender that a receive has matched, within the group */
    int64_t tag;
    uint64_t receipt; /* of a synchronous send: the tag with which the receiver answers */
    uint64_t order;   /* of a receive, among those of its group */
    uint64_t sent;
    bool begun;
    struct message *message; /* that a receive has matched */
};

struct op {
    TAILQ_ENTRY(op) in_list;
    enum op_kind kind;
    atomic_bool done; /* once it is set, the engine touches the operation no more */
    bool backlogged;  /* a frame of its own may be in a backlog */
    bool orphan;      /* a send that has no caller, and that the engine frees */
    struct failure failure;
    struct group *group;
    uint64_t number; /* of a collective on its group, from 1 */
    struct buffer *buffers;
    size_t buffer_count, mismatched; /* `mismatched` is the one that could not take what came for it */
    union {
        struct collective collective;
        struct transfer transfer;
    };
};

TAILQ_HEAD(op_queue, op);

/* A message that has begun to arrive, and has not been received whole. */
struct message {
    TAILQ_ENTRY(message) in_group, from_source;
    struct group *group;
    struct op *receiver;
    int source;
    int64_t tag;
    uint64_t receipt, total, arrived;
    uint64_t copied; /* up to here, data may be in place before its frames have arrived */
    char *data;      /* the receiver's buffer, or our own; NULL if there was no memory for it */
    bool owns_data;
    size_t type_header_bytes;
    char type_header[];
};

/* A collective's frame that stood before something we needed. */
struct unexpected_frame {
    struct unexpected_frame *next;
    struct frame frame;
    char body[]; /* the data, then the type header */
};

TAILQ_HEAD(message_queue, message);

struct member {
    int place;                /* its rank within the group, plus 1; 0 for one that is no member */
    struct op_queue receives; /* and probes, unmatched, that name it */
    struct message_queue messages;
    struct unexpected_frame *first, *last;
    unsigned unexpected;
    bool aborted[STREAMS];
};

/* Since when a counter has had its present value. */
struct standstill {
    uint64_t value; /* plus 1, so that zeros match no value */
    int64_t since;
};

/* A group exists from its first frame, which may come before we open it, until no frame of it can come any more. */
struct group {
    LIST_ENTRY(group) in_bucket;
    TAILQ_ENTRY(group) in_busy;
    LIST_ENTRY(group) in_listening;
    uint64_t id;
    int size, *ranks;
    bool busy, closed;
    atomic_bool failed;
    struct failure failure;
    uint64_t started;
    struct op_queue collectives; /* only the first one runs */
    struct op_queue wildcards;   /* the unmatched receives and probes that take any source */
    uint64_t receives_posted;
    struct standstill standstill;  /* of `started` */
    struct message_queue messages; /* of all members, in the order of arrival */
    struct member members[];       /* by rank in the job */
};

struct peer {
    struct channel channels[STREAMS];
    struct op_queue sends;
    struct message *incoming;
    unsigned receivers; /* posted receives that name it */
    bool loss_handled;  /* those that named it have failed */
};

/* How the ranks of a host compare with its cores. */
enum cores {
    ENOUGH_CORES,
    OVERSUBSCRIBED,
    THROTTLED,  /* by a cgroup's quota, which spinning would use up */
    OVERLOADED, /* so many share a core that a yield, which goes round all of them, costs more than a sleep */
};

/* A caller within engine_wait. */
struct waiter {
    LIST_ENTRY(waiter) in_list;
    struct op *const *ops;
    size_t count;
    bool polls;
};

/* What a waiter has learned about sharing its core. Only waiting.c and spreading.c use it, and only for speed. */
struct scheduling {
    int64_t no_yield_until, no_yield_spell; /* see yield_warily */
    uint64_t bulk_moves_at_yield;
    int64_t yielded_at, spin_credit; /* see bet_on_spinning */
    int core;                        /* that the neighbours were told */
    int64_t next_move;
};

struct engine {
    int rank, size;
    enum cores cores;
    struct peer *peers;
    struct segment *segment; /* NULL if this rank has no neighbours */
    LIST_HEAD(, group) groups[GROUP_BUCKETS];
    TAILQ_HEAD(, group) busy;     /* the groups that may have collectives to run */
    LIST_HEAD(, group) listening; /* those with receives from any source */
    struct source *sources;       /* room for those of one fold */

    unsigned unfinished, transfers; /* all operations, and those that are no collectives */
    unsigned orphans;
    /* The channels that may have frames, that a receive may name, that have sends, a backlog, or are in a burst. */
    struct bitset pending, named, sending, backlogged, bursting;
    bool thorough; /* an operation that is stuck looks at all that it needs, and not only at the next thing */
    uint64_t waits;
    bool leaving, stopped;
    uint64_t moves;               /* grows with every change that could end a wait */
    uint64_t steps;               /* of plans */
    struct standstill standstill; /* of `steps` */
    int64_t quota; /* the bytes that one operation or channel may still move before the others get a turn */

    pthread_mutex_t lock;
    atomic_uint contenders;
    pthread_cond_t turn, work;
    int events; /* an epoll of the sockets, the doorbell and the kick */
    bool has_sockets;
    int64_t next_probe;
    int probed;         /* the last neighbour that was asked whether it lives */
    int kick;           /* an eventfd that wakes the thread in epoll */
    bool polling;       /* one thread at a time does; other sleepers wait for their `turn` */
    uint64_t polled_at; /* `moves`, when it began */
    LIST_HEAD(, waiter) waiters;
    uint64_t visits;     /* how often callers have driven the engine */
    int64_t next_poll;   /* when even a rank that never waits looks at all its channels */
    uint64_t bulk_moves; /* those of large frames */
    struct scheduling scheduling;
    pthread_t thread;
    bool has_thread, thread_parked;
};

static inline struct channel *channel_to(struct engine *engine, int peer, enum stream stream)
{
    return &engine->peers[peer].channels[stream];
}

static inline int index_of(int peer, enum stream stream)
{
    return peer * STREAMS + stream;
}

/* All channels, counted through from 0 to `size * STREAMS`. */
static inline struct channel *channel_at(struct engine *engine, int index)
{
    return channel_to(engine, index / STREAMS, index % STREAMS);
}

/* As channel_peek. epoll never tells of what a read has already taken from a socket, so the channel becomes pending. */
static inline const struct frame *peek_at(struct engine *engine, int peer, enum stream stream)
{
    struct channel *channel = channel_to(engine, peer, stream);
    if (!channel->shared)
        bitset_add(&engine->pending, index_of(peer, stream));
    return channel_peek(channel);
}

/* Whether a collective takes anything from that rank of the job. */
static inline bool hears(const struct op *op, int peer)
{
    int place = op->group->members[peer].place;
    return place && op->collective.plan->hears[place - 1];
}

static inline bool has_work(const struct engine *engine)
{
    return engine->unfinished || engine->backlogged.used;
}

static inline void renew_quota(struct engine *engine)
{
    engine->quota = 1 << 20;
}

static inline void count_move(struct engine *engine, size_t bytes)
{
    engine->moves++;
    engine->bulk_moves += bytes > 16384;
    engine->quota -= (int64_t)bytes + 256;
}

/* engine.c */

/* NULL, with errno, on failure. Until they are connected, all peers count as lost. */
struct engine *engine_new(int rank, int size, enum cores cores);
/* Both are false, with errno, on failure. The engine borrows a socket, and takes over the segment in any case. */
bool engine_connect(struct engine *engine, int peer, enum stream stream, int socket, size_t frame_bytes);
bool engine_share(struct engine *engine, struct segment *segment, const int *ranks);
void engine_free(struct engine *engine);
void engine_post(struct engine *engine, struct op *op);
void engine_cancel(struct engine *engine, struct op *op);
void engine_lose(struct engine *engine, int peer);
/* Revoke all groups without telling anyone, and drop whatever comes. */
void engine_leave(struct engine *engine);
/* As channel_send. A span may be offered (see single_copy.h) if none of it will change until it is sent. */
enum frame_place { FIRST, FIRST_OF_OFFERED, LATER };
bool op_send(struct engine *engine, struct op *op, int index, const struct frame *frame, const char *type_header,
             const char *data, enum frame_place place);
void op_finish(struct engine *engine, struct op *op, struct failure failure);
/* Sets `needed[rank]` for each rank that could let the operation move. */
void op_needs(struct engine *engine, struct op *op, bool *needed);

/* groups.c */

/* Finds or makes it. NULL if there is no memory. */
struct group *group_get(struct engine *engine, uint64_t id);
/* Takes over `ranks`. */
void group_open(struct engine *engine, struct group *group, int *ranks, int size);
void group_fail(struct engine *engine, struct group *group, struct failure failure);
void group_close(struct engine *engine, struct group *group);
void group_free(struct engine *engine, struct group *group);
/* Takes the abort that is next on a channel. False if not all of it is here. */
bool group_take_abort(struct engine *engine, struct group *group, int peer, enum stream stream);
/* Why nothing more can be sent to the peer on this group, and why nothing more will come from it. */
enum fault group_cannot_send(struct engine *engine, struct group *group, int peer, enum stream stream);
enum fault group_cannot_receive(struct engine *engine, struct group *group, int peer, enum stream stream);

/* collective.c */

void collective_post(struct engine *engine, struct op *op);
void collectives_advance(struct engine *engine);
void collective_needs(struct engine *engine, struct op *op, bool *needed);

/* unexpected.c */

/* Gets the next frame of a peer's collectives out of the way. False if that cannot be done yet. */
bool queue_unexpected(struct engine *engine, int peer);
void drop_unexpected(struct member *member);
void make_room_for(struct engine *engine, const struct op *op, int peer);
/* Checks the frame that is next from a peer, and with `may_queue`, takes in what could stand before one we need. */
void collectives_sweep(struct engine *engine, int peer, bool may_queue);

/* sends.c */

void send_post(struct engine *engine, struct op *op);
void send_cancel(struct engine *engine, struct op *op);
/* Tells the sender of a synchronous message that it has been received. */
void send_receipt(struct engine *engine, struct group *group, int peer, uint64_t receipt);
void sends_advance(struct engine *engine);
void sends_fail_group(struct engine *engine, struct group *group);

/* receives.c */

void receive_post(struct engine *engine, struct op *op);
void receive_cancel(struct engine *engine, struct op *op);
void receive_from_self(struct engine *engine, struct group *group, const struct frame *frame, struct buffer *buffer);
/* Whether a posted receive could take a message from the peer. */
bool receives_await(const struct engine *engine, int peer);
void receives_advance(struct engine *engine);
void receives_fail_group(struct engine *engine, struct group *group);
/* Takes in the peer's messages, wanted or not. */
void messages_sweep(struct engine *engine, int peer);
/* Nothing more will come from the peer on this group. */
void messages_end_from(struct engine *engine, struct group *group, int peer, enum fault fault);

/* progress.c */

bool engine_try_lock(struct engine *engine);
void engine_lock(struct engine *engine);
void engine_unlock(struct engine *engine);
/* Lets other threads have the lock, and other processes the core. */
void engine_yield(struct engine *engine);
/* Lets go of the lock until the condition is signalled, or the deadline passes. */
void engine_await(struct engine *engine, pthread_cond_t *condition, int64_t deadline);
enum { KICK = -1, DOORBELL = -2 }; /* as the index of a descriptor that is no channel's */
bool engine_watch(struct engine *engine, int descriptor, int index);
/* Adds the channels with news to `pending`. */
void engine_collect_news(struct engine *engine);
void engine_flush_backlogs(struct engine *engine);
/* Moves what can be moved at once. */
void engine_advance(struct engine *engine);
/* The same, for a caller that has just started an operation. */
void engine_visit(struct engine *engine);
/* The same on every channel, whether or not an operation asks for it. For `may_queue`, see collectives_sweep. */
void engine_poll_all(struct engine *engine, bool may_queue);
/* Sleeps unless something can move. False if a signal came. */
bool engine_sleep(struct engine *engine, int64_t deadline);

/* waiting.c */

/* Spins for a moment, with no system call and no large copy, in case the operation is about to be done. */
void engine_spin(struct engine *engine, const struct op *op);
/* Drives the engine until one of the operations is done, or `seconds` pass, or a signal comes. Says whether one is. */
bool engine_wait(struct engine *engine, struct op *const *ops, size_t count, double seconds, bool fresh);
bool engine_drain(struct engine *engine, double seconds);

/* spreading.c */

/* Tells the neighbours on which core this rank runs, or with NO_CORE that it sleeps. */
void announce_core(struct engine *engine, int core);
/* Moves this thread to an emptier core, if there is one and the time has come. */
void spread_over_cores(struct engine *engine, int64_t time, bool core_is_shared);

/* background.c */

/* Lets the background thread finish what is unfinished. False, with errno, if it cannot be started. */
bool engine_keep_going(struct engine *engine);
void engine_stop(struct engine *engine);
