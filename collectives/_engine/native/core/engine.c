/* The life of an engine, and what all kinds of operation share. */
#include "engine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../kernels/copy.h"

enum { SMALLEST_OFFER = 6 << 20 };

static void init_locks(struct engine *engine)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->turn, &monotonic);
    pthread_cond_init(&engine->work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&engine->lock, NULL);
}

struct engine *engine_new(int rank, int size, enum cores cores)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    engine->rank = rank;
    engine->cores = cores;
    engine->scheduling.core = NO_CORE;
    engine->scheduling.no_yield_until = cores == THROTTLED || cores == OVERLOADED ? INT64_MAX : 0;
    TAILQ_INIT(&engine->busy);
    init_locks(engine);
    engine->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    engine->events = epoll_create1(EPOLL_CLOEXEC);
    engine->peers = calloc(size, sizeof *engine->peers);
    engine->sources = calloc(size + 1, sizeof *engine->sources);
    if (engine->kick < 0 || engine->events < 0 || !engine->peers || !engine->sources ||
        !engine_watch(engine, engine->kick, KICK)) {
        int reason = errno;
        engine_free(engine);
        errno = reason;
        return NULL;
    }
    engine->size = size;
    for (int peer = 0; peer < size; peer++) {
        TAILQ_INIT(&engine->peers[peer].sends);
        engine->peers[peer].loss_handled = peer == rank;
        for (int stream = 0; stream < STREAMS; stream++)
            channel_break(channel_to(engine, peer, stream));
    }
    return engine;
}

bool engine_connect(struct engine *engine, int peer, enum stream stream, int socket, size_t frame_bytes)
{
    channel_open_socket(channel_to(engine, peer, stream), socket, frame_bytes);
    engine->has_sockets = true;
    return engine_watch(engine, socket, index_of(peer, stream));
}

bool engine_share(struct engine *engine, struct segment *segment, const int *ranks)
{
    engine->segment = segment;
    for (int place = 0; place < segment->count; place++)
        for (int stream = 0; stream < STREAMS && place != segment->place; stream++)
            if (!channel_open_rings(channel_to(engine, ranks[place], stream), segment, place, stream,
                                    index_of(engine->rank, stream)))
                return false;
    return engine_watch(engine, segment->doorbell, DOORBELL);
}

void engine_free(struct engine *engine)
{
    engine_lock(engine);
    engine_stop(engine);
    engine_unlock(engine);
    for (int bucket = 0; bucket < GROUP_BUCKETS; bucket++)
        while (!LIST_EMPTY(&engine->groups[bucket]))
            group_free(engine, LIST_FIRST(&engine->groups[bucket]));
    if (engine->kick >= 0)
        close(engine->kick);
    if (engine->events >= 0)
        close(engine->events);
    free(engine->peers);
    free(engine->sources);
    free(engine);
}

void engine_post(struct engine *engine, struct op *op)
{
    engine->moves++;
    engine->unfinished++;
    engine->transfers += op->kind != OP_COLLECTIVE;
    if (op->group->failure.fault)
        op_finish(engine, op, op->group->failure);
    else if (op->kind == OP_COLLECTIVE)
        collective_post(engine, op);
    else if (op->kind == OP_SEND)
        send_post(engine, op);
    else
        receive_post(engine, op);
}

void engine_cancel(struct engine *engine, struct op *op)
{
    if (op->done)
        return;
    if (op->kind == OP_COLLECTIVE)
        group_fail(engine, op->group, REVOKED);
    else if (op->kind == OP_SEND)
        send_cancel(engine, op);
    else
        receive_cancel(engine, op);
}

void engine_lose(struct engine *engine, int peer)
{
    for (int stream = 0; stream < STREAMS; stream++) {
        channel_hang_up(channel_to(engine, peer, stream));
        bitset_add(&engine->pending, index_of(peer, stream));
    }
    engine->moves++;
}

void engine_leave(struct engine *engine)
{
    engine->leaving = true;
    for (int bucket = 0; bucket < GROUP_BUCKETS; bucket++) {
        struct group *group;
        LIST_FOREACH (group, &engine->groups[bucket], in_bucket)
            group_fail(engine, group, REVOKED);
    }
}

/* A single copy beats the ring only if the data outgrows the caches, and the writer's core has better things to do than
 * to copy: to run another rank, or to receive. */
static bool single_copy_could_pay(const struct engine *engine, const struct op *op, uint64_t total)
{
    bool also_receives = engine->unfinished > 1 || (op->kind == OP_COLLECTIVE && op->collective.plan->hears_any);
    return total >= SMALLEST_OFFER && (also_receives || engine->cores != ENOUGH_CORES);
}

static struct multicast multicast_of(const struct op *op)
{
    const struct collective *call = &op->collective;
    unsigned in_plan = op->kind == OP_COLLECTIVE ? call->plan->instructions[call->next].multicast : 0;
    return in_plan ? (struct multicast){op->group->id, op->number, call->tick, in_plan} : (struct multicast){0};
}

bool op_send(struct engine *engine, struct op *op, int index, const struct frame *frame, const char *type_header,
             const char *data, enum frame_place place)
{
    struct channel *channel = channel_at(engine, index);
    struct multicast multicast = multicast_of(op);
    if (place == FIRST_OF_OFFERED && channel->shared && single_copy_could_pay(engine, op, frame->total))
        single_copy_begin_offer(&channel->single_copy, op, data, frame->total);
    else if (place != LATER && channel->single_copy.owner == op)
        channel->single_copy.owner = NULL; /* an earlier operation had this address */
    if (channel->waits != engine->waits)
        channel->in_a_row = 0;
    channel->waits = engine->waits;
    if (!channel_send(channel, frame, type_header, data, op, &multicast))
        return false;
    if (channel->batching)
        bitset_add(&engine->bursting, index);
    if (channel->backlog)
        bitset_add(&engine->backlogged, index);
    op->backlogged |= channel->backlog_owner == op;
    return true;
}

void op_finish(struct engine *engine, struct op *op, struct failure failure)
{
    engine->moves++;
    engine->unfinished--;
    engine->transfers -= op->kind != OP_COLLECTIVE;
    if (op->kind == OP_COLLECTIVE)
        buffer_free(&op->collective.scratch);
    op->failure = failure;
    engine->orphans -= op->orphan;
    if (op->orphan)
        free(op);
    else
        atomic_store_explicit(&op->done, true, memory_order_release);
}

void op_needs(struct engine *engine, struct op *op, bool *needed)
{
    if (op->done)
        return;
    struct group *group = op->group;
    if (op->kind == OP_COLLECTIVE)
        collective_needs(engine, TAILQ_FIRST(&group->collectives), needed);
    else if (op->transfer.peer != WILDCARD)
        needed[op->transfer.peer] = true;
    else
        for (int i = 0; i < group->size; i++)
            needed[group->ranks[i]] |= !group_cannot_receive(engine, group, group->ranks[i], MESSAGES);
}
