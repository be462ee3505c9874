#include "engine.h"

#include <stdlib.h>

#include "copy.h"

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
    TAILQ_INIT(&group->receives);
    TAILQ_INIT(&group->messages);
    LIST_INSERT_HEAD(&engine->groups[id % GROUP_BUCKETS], group, in_bucket);
    if (engine->leaving)
        group_fail(engine, group, GIVEN_UP);
    return group;
}

void drop_set_aside(struct member *member)
{
    struct set_aside *first = member->first;
    member->first = first->next;
    member->set_aside--;
    free(first);
}

static void tell_members(struct engine *engine, struct group *group)
{
    struct frame abort = {.kind = FRAME_ABORT, .group = group->id};
    for (int i = 0; i < group->size; i++)
        for (int stream = 0; stream < STREAMS; stream++)
            channel_send_notice(channel_to(engine, group->ranks[i], stream), &abort);
    engine->backlogs = true;
}

void group_open(struct engine *engine, struct group *group, int *ranks, int size)
{
    group->ranks = ranks;
    group->size = size;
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
        TAILQ_REMOVE(&group->collectives, op, link);
        op_finish(engine, op, failure);
    }
    messages_fail_group(engine, group);
    for (int peer = 0; peer < engine->size; peer++)
        while (group->members[peer].first)
            drop_set_aside(&group->members[peer]);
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
    group_fail(engine, group, GIVEN_UP);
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
        messages_end_from(engine, group, peer, FAULT_ABANDONED);
    forget_if_over(engine, group);
    return true;
}

enum fault group_cannot_send(struct engine *engine, struct group *group, int peer, enum stream stream)
{
    if (group->members[peer].aborted[COLLECTIVES] || group->members[peer].aborted[MESSAGES])
        return FAULT_ABANDONED;
    return channel_to(engine, peer, stream)->unwritable ? FAULT_LOST : NO_FAULT;
}

enum fault group_cannot_receive(struct engine *engine, struct group *group, int peer, enum stream stream)
{
    if (group->members[peer].aborted[stream])
        return FAULT_ABANDONED;
    return peer != engine->rank && channel_to(engine, peer, stream)->ended ? FAULT_LOST : NO_FAULT;
}

static bool keep_frame(struct engine *engine, struct group *group, int peer)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    const struct frame *frame = &channel->head;
    /* If a collective has begun to take the frame, it will finish that itself. */
    const char *data = channel->taking ? NULL : channel_data(channel);
    if (!data)
        return false;
    struct set_aside *kept = malloc(sizeof *kept + frame->length + frame->described);
    if (!kept) {
        group_fail(engine, group, (struct failure){FAULT_NO_MEMORY, peer, frame->number});
        return true;
    }
    *kept = (struct set_aside){.frame = *frame};
    copy_bytes(kept->body, data, frame->length);
    copy_bytes(kept->body + frame->length, channel->description, frame->described);

    struct member *member = &group->members[peer];
    *(member->first ? &member->last->next : &member->first) = kept;
    member->last = kept;
    member->set_aside++;
    channel_release(channel);
    return true;
}

bool set_frame_aside(struct engine *engine, int peer)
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
