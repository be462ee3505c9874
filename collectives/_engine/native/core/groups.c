#include "engine.h"

#include <stdlib.h>

struct group *group_get(struct engine *engine, uint64_t id)
{
    struct group *group;
    LIST_FOREACH (group, &engine->groups[id % GROUP_BUCKETS], in_bucket)
        if (group->id == id)
            return group;

    if (!(group = calloc(1, sizeof *group + engine->size * sizeof *group->members)))
        return NULL;
    group->id = id;
    TAILQ_INIT(&group->collectives);
    TAILQ_INIT(&group->wildcards);
    TAILQ_INIT(&group->messages);
    for (int peer = 0; peer < engine->size; peer++) {
        TAILQ_INIT(&group->members[peer].receives);
        TAILQ_INIT(&group->members[peer].messages);
    }
    LIST_INSERT_HEAD(&engine->groups[id % GROUP_BUCKETS], group, in_bucket);
    if (engine->leaving)
        group_fail(engine, group, REVOKED);
    return group;
}

static void tell_members(struct engine *engine, struct group *group)
{
    struct frame abort = {.kind = FRAME_ABORT, .group = group->id};
    for (int i = 0; i < group->size * STREAMS; i++) {
        int index = index_of(group->ranks[i / STREAMS], i % STREAMS);
        channel_send_notice(channel_at(engine, index), &abort);
        if (channel_at(engine, index)->backlog)
            bitset_add(&engine->backlogged, index);
    }
}

void group_open(struct engine *engine, struct group *group, int *ranks, int size)
{
    group->ranks = ranks;
    group->size = size;
    for (int i = 0; i < size; i++)
        group->members[ranks[i]].place = i + 1;
    if (group->failure.fault && !engine->leaving)
        tell_members(engine, group); /* it failed before we knew whom to tell */
}

void group_fail(struct engine *engine, struct group *group, struct failure failure)
{
    if (group->failure.fault)
        return;
    group->failure = failure;
    group->failed = true;
    engine->moves++;
    for (struct op *op; (op = TAILQ_FIRST(&group->collectives));) {
        TAILQ_REMOVE(&group->collectives, op, in_list);
        op_finish(engine, op, failure);
    }
    receives_fail_group(engine, group);
    sends_fail_group(engine, group);
    for (int peer = 0; peer < engine->size; peer++)
        while (group->members[peer].first)
            drop_unexpected(&group->members[peer]);
    if (!engine->leaving)
        tell_members(engine, group);
}

void group_free(struct engine *engine, struct group *group)
{
    LIST_REMOVE(group, in_bucket);
    if (group->busy)
        TAILQ_REMOVE(&engine->busy, group, in_busy);
    free(group->ranks);
    free(group);
}

static void forget_if_over(struct engine *engine, struct group *group)
{
    if (!group->closed)
        return;
    for (int i = 0; i < group->size; i++)
        for (int stream = 0; stream < STREAMS; stream++)
            if (group->ranks[i] != engine->rank && !group_cannot_receive(engine, group, group->ranks[i], stream))
                return;
    group_free(engine, group);
}

void group_close(struct engine *engine, struct group *group)
{
    group_fail(engine, group, REVOKED);
    group->closed = true;
    forget_if_over(engine, group);
}

bool group_take_abort(struct engine *engine, struct group *group, int peer, enum stream stream)
{
    if (!channel_take(channel_to(engine, peer, stream), NULL, false))
        return false;
    count_move(engine, 0);
    group->members[peer].aborted[stream] = true;
    if (stream == MESSAGES)
        messages_end_from(engine, group, peer, FAULT_PEER_REVOKED);
    forget_if_over(engine, group);
    return true;
}

enum fault group_cannot_send(struct engine *engine, struct group *group, int peer, enum stream stream)
{
    if (group->members[peer].aborted[COLLECTIVES] || group->members[peer].aborted[MESSAGES])
        return FAULT_PEER_REVOKED;
    return channel_to(engine, peer, stream)->unwritable ? FAULT_LOST : NO_FAULT;
}

enum fault group_cannot_receive(struct engine *engine, struct group *group, int peer, enum stream stream)
{
    if (group->members[peer].aborted[stream])
        return FAULT_PEER_REVOKED;
    return peer != engine->rank && channel_to(engine, peer, stream)->ended ? FAULT_LOST : NO_FAULT;
}
