/* Messages to one peer go out one after another, so that only a message's first frame needs to be matched. */
#include "engine.h"

#include <stdlib.h>

#include "../kernels/copy.h"

static struct frame next_frame(const struct engine *engine, const struct op *op)
{
    return (struct frame){
        .kind = op->begun ? FRAME_MORE : FRAME_MESSAGE,
        .group = op->group->id,
        .check = op->tag,
        .total = op->buffers->size,
        .length = smaller(op->buffers->size - op->sent, engine->frame_bytes),
        .described = op->begun ? 0 : op->buffers->described,
    };
}

void send_post(struct engine *engine, struct op *op)
{
    if (op->peer != engine->rank) {
        TAILQ_INSERT_TAIL(&engine->peers[op->peer].sends, op, link);
        return;
    }
    struct frame frame = next_frame(engine, op);
    receive_from_self(engine, op->group, &frame, op->buffers);
    op_finish(engine, op, op->group->failure);
}

static void end_send(struct engine *engine, struct op *op, struct failure failure)
{
    TAILQ_REMOVE(&engine->peers[op->peer].sends, op, link);
    op_finish(engine, op, failure);
}

static bool is_accepted(const struct op *op)
{
    return op->begun && op->sent == op->buffers->size;
}

/* Whether the send has ended. */
static bool advance_send(struct engine *engine, struct op *op)
{
    struct channel *channel = channel_to(engine, op->peer, MESSAGES);
    /* A message that has begun is completed even if the peer has given the group up, to keep the stream in step. */
    enum fault refusal = op->begun ? NO_FAULT : group_cannot_send(engine, op->group, op->peer, MESSAGES);
    while (!refusal && !is_accepted(op) && engine->quota > 0) {
        struct frame frame = next_frame(engine, op);
        if (!op_send(engine, op, channel, &frame, op->buffers->description, op->buffers->data + op->sent,
                     op->begun ? LATER : FIRST_OF_OFFERED))
            break;
        op->begun = true;
        op->sent += frame.length;
        count_move(engine, frame.length);
    }
    bool written = is_accepted(op) && channel->backlog_owner != op;
    if (!written && !refusal && !channel->unwritable)
        return false;
    end_send(engine, op, written ? SUCCESS : because(refusal ? refusal : FAULT_LOST, op->peer));
    return true;
}

void send_abandon(struct engine *engine, struct op *op)
{
    if (op->begun && !is_accepted(op)) {
        struct orphan {
            struct op op;
            struct buffer rest;
            char data[];
        } *orphan = malloc(sizeof *orphan + op->buffers->size);
        if (!orphan) {
            group_fail(engine, op->group, because(FAULT_NO_MEMORY, op->peer));
            return;
        }
        copy_bytes(orphan->data + op->sent, op->buffers->data + op->sent, op->buffers->size - op->sent);
        orphan->rest = (struct buffer){.data = orphan->data, .size = op->buffers->size};
        orphan->op = (struct op){.kind = OP_SEND,
                                 .group = op->group,
                                 .buffers = &orphan->rest,
                                 .peer = op->peer,
                                 .tag = op->tag,
                                 .sent = op->sent,
                                 .begun = true,
                                 .orphan = true};
        engine->unfinished++;
        engine->transfers++;
        TAILQ_INSERT_BEFORE(op, &orphan->op, link);
    }
    end_send(engine, op, GIVEN_UP);
}

void sends_advance(struct engine *engine)
{
    for (int peer = 0; peer < engine->size; peer++) {
        struct op_queue *sends = &engine->peers[peer].sends;
        renew_quota(engine);
        while (!TAILQ_EMPTY(sends) && advance_send(engine, TAILQ_FIRST(sends)))
            continue;
    }
}

void sends_fail_group(struct engine *engine, struct group *group)
{
    for (int i = 0; i < group->size; i++)
        for (struct op *op = TAILQ_FIRST(&engine->peers[group->ranks[i]].sends), *next; op; op = next) {
            next = TAILQ_NEXT(op, link);
            if (op->group == group)
                end_send(engine, op, group->failure);
        }
}
