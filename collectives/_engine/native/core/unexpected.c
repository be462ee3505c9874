/* A collective's frame may come before its call can use it. It then stays in its channel, which holds its sender back,
 * unless it could stand before something that we need: then it goes to the unexpected queue. */
#include "engine.h"

#include <stdlib.h>

#include "../clock.h"
#include "../kernels/copy.h"

#define STANDSTILL (100 * MILLISECOND)
#define LATE_PEER (50 * MILLISECOND)

/* No plan sends one peer more than this many frames before it takes one from that peer. If we take in as many for
 * a collective that is stuck, its ranks cannot block each other, whatever else fills their channels. */
enum { FRAMES_IN_FLIGHT = 4 };

void drop_unexpected(struct member *member)
{
    struct unexpected_frame *first = member->first;
    member->first = first->next;
    member->unexpected--;
    free(first);
}

static bool keep_frame(struct engine *engine, struct group *group, int peer)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    const struct frame *frame = &channel->head;
    /* If a collective has begun to take the frame, it will finish that itself. */
    const char *data = channel->taking ? NULL : channel_data(channel);
    if (!data)
        return false;
    struct unexpected_frame *kept = malloc(sizeof *kept + frame->length + frame->type_header_bytes);
    if (!kept) {
        group_fail(engine, group, (struct failure){FAULT_NO_MEMORY, peer, frame->number});
        return true;
    }
    *kept = (struct unexpected_frame){.frame = *frame};
    copy_bytes(kept->body, data, frame->length);
    copy_bytes(kept->body + frame->length, channel->type_header, frame->type_header_bytes);

    struct member *member = &group->members[peer];
    *(member->first ? &member->last->next : &member->first) = kept;
    member->last = kept;
    member->unexpected++;
    channel_release(channel);
    return true;
}

bool queue_unexpected(struct engine *engine, int peer)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    const struct frame *frame = &channel->head;
    struct group *group = group_get(engine, frame->group);
    if (!group || (frame->kind != FRAME_COLLECTIVE && frame->kind != FRAME_ABORT)) {
        channel_break(channel);
        return false;
    }
    if (frame->kind == FRAME_ABORT)
        return group_take_abort(engine, group, peer, COLLECTIVES);
    bool gone = group->failure.fault ? channel_take(channel, NULL, false) : keep_frame(engine, group, peer);
    if (gone)
        count_move(engine, frame->length);
    return gone;
}

/* A channel can be too small for what is in flight. While we cannot send to a peer, it may be stuck sending to us. */
void make_room_for(struct engine *engine, const struct op *op, int peer)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    if (channel->cramped && hears(op, peer) && op->group->members[peer].unexpected < FRAMES_IN_FLIGHT &&
        peek_at(engine, peer, COLLECTIVES))
        queue_unexpected(engine, peer);
}

/* A frame that our own call will never ask for shows a mismatch too. */
static void check_frame(struct engine *engine, struct group *group, int peer, const struct frame *frame)
{
    const struct op *current = TAILQ_FIRST(&group->collectives);
    uint64_t number = current ? current->number : group->started + 1;
    if (frame->number < number || (current && frame->number == number && frame->check != current->collective.check))
        group_fail(engine, group, (struct failure){FAULT_MISMATCH, peer, frame->number});
}

/* For how long a counter has had this value, since we first saw it. */
static int64_t time_at(struct standstill *standstill, uint64_t value)
{
    if (standstill->value != value + 1)
        *standstill = (struct standstill){value + 1, now()};
    return now() - standstill->since;
}

/* Whether the program has stopped catching up with the group's collectives. */
static bool stands_still(struct group *group)
{
    return time_at(&group->standstill, group->started) >= STANDSTILL;
}

static bool awaits_message(const struct op *op, int peer)
{
    if (op->done || (op->kind != OP_RECV && op->kind != OP_PROBE))
        return false;
    return op->transfer.peer == WILDCARD ? op->group->members[peer].place > 0 : op->transfer.peer == peer;
}

/* The peer may send its message only after the collectives that we hold back. But if a receive that is merely posted,
 * or polled between our own collectives, let those in, the peer could run ahead without bound. */
static bool is_stuck_on_message(struct engine *engine, struct group *holding, int peer)
{
    const struct waiter *waiter;
    LIST_FOREACH (waiter, &engine->waiters, in_list)
        for (size_t i = 0; i < waiter->count; i++)
            if (awaits_message(waiter->ops[i], peer) && (!waiter->polls || stands_still(holding)))
                return true;
    return false;
}

static bool could_want_more(struct engine *engine, struct group *holding, int peer)
{
    struct group *group;
    TAILQ_FOREACH (group, &engine->busy, in_busy) {
        const struct op *op = TAILQ_FIRST(&group->collectives);
        if (op && hears(op, peer) && group->members[peer].unexpected < FRAMES_IN_FLIGHT)
            return true;
    }
    return receives_await(engine, peer) && is_stuck_on_message(engine, holding, peer);
}

/* A rank whose only operation is a collective of that group most likely waits for a late peer, and will then take the
 * frames where they are. To queue them meanwhile would copy all of them twice. But a cramped sender may be the very
 * reason why that peer is late, and over a socket we cannot tell whether it is cramped. */
static bool is_worth_waiting(struct engine *engine, const struct group *holding, const struct channel *channel)
{
    if (!channel->shared || ring_writer_is_cramped(&channel->inbound))
        return false;
    if (engine->unfinished != 1 || TAILQ_EMPTY(&holding->collectives) || LIST_EMPTY(&engine->waiters))
        return false;
    return time_at(&engine->standstill, engine->steps) < LATE_PEER;
}

void collectives_sweep(struct engine *engine, int peer, bool may_queue)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    channel->held = false;
    renew_quota(engine);
    for (const struct frame *frame; engine->quota > 0 && (frame = channel_peek(channel));) {
        struct group *group = frame->kind == FRAME_COLLECTIVE ? group_get(engine, frame->group) : NULL;
        if (group && !group->failure.fault)
            check_frame(engine, group, peer, frame);
        if (group && !group->failure.fault &&
            !(may_queue && could_want_more(engine, group, peer) && !is_worth_waiting(engine, group, channel))) {
            channel->held = !channel->taking && !could_want_more(engine, group, peer);
            return;
        }
        if (!queue_unexpected(engine, peer))
            return;
    }
}
