/* Messages to one peer go out one after another, so that only a message's first frame needs to be matched. */
#include "engine.h"

#include <stdlib.h>

/* A send that no caller waits for, with a copy of what is left of its data. */
struct orphan {
    struct op op;
    struct buffer buffer;
    char data[];
};

static struct frame next_frame(const struct op *op, size_t frame_bytes)
{
    const struct transfer *send = &op->transfer;
    return (struct frame){
        .kind = send->begun ? FRAME_MORE : FRAME_MESSAGE,
        .group = op->group->id,
        .number = send->receipt,
        .check = send->tag,
        .total = op->buffers->size,
        .length = smaller(op->buffers->size - send->sent, frame_bytes),
        .type_header_bytes = send->begun ? 0 : op->buffers->type_header_bytes,
    };
}

void send_post(struct engine *engine, struct op *op)
{
    if (op->transfer.peer != engine->rank) {
        TAILQ_INSERT_TAIL(&engine->peers[op->transfer.peer].sends, op, in_list);
        bitset_add(&engine->sending, index_of(op->transfer.peer, MESSAGES));
        return;
    }
    struct frame frame = next_frame(op, 0);
    receive_from_self(engine, op->group, &frame, op->buffers);
    op_finish(engine, op, op->group->failure);
}

static void end_send(struct engine *engine, struct op *op, struct failure failure)
{
    TAILQ_REMOVE(&engine->peers[op->transfer.peer].sends, op, in_list);
    op_finish(engine, op, failure);
}

static bool is_accepted(const struct op *op)
{
    return op->transfer.begun && op->transfer.sent == op->buffers->size;
}

/* Whether the send has ended. */
static bool advance_send(struct engine *engine, struct op *op)
{
    struct transfer *send = &op->transfer;
    struct channel *channel = channel_to(engine, send->peer, MESSAGES);
    /* A message that has begun is completed even if the peer has revoked the group, to keep the stream in step. */
    enum fault refusal = send->begun ? NO_FAULT : group_cannot_send(engine, op->group, send->peer, MESSAGES);
    while (!refusal && !is_accepted(op) && engine->quota > 0) {
        struct frame frame = next_frame(op, channel->frame_bytes);
        const char *data = buffer_chunk(op->buffers, send->sent, frame.length);
        if (!data) {
            group_fail(engine, op->group, because(FAULT_NO_MEMORY, send->peer));
            return true;
        }
        enum frame_place place = send->begun ? LATER : op->buffers->pieces ? FIRST : FIRST_OF_OFFERED;
        if (!op_send(engine, op, index_of(send->peer, MESSAGES), &frame, op->buffers->type_header, data, place))
            break;
        send->begun = true;
        send->sent += frame.length;
        count_move(engine, frame.length);
    }
    bool written = is_accepted(op) && channel->backlog_owner != op;
    if (!written && !refusal && !channel->unwritable)
        return false;
    end_send(engine, op, written ? SUCCESS : because(refusal ? refusal : FAULT_LOST, send->peer));
    return true;
}

static void advance_sends_to(struct engine *engine, int peer)
{
    struct op_queue *sends = &engine->peers[peer].sends;
    renew_quota(engine);
    while (!TAILQ_EMPTY(sends) && advance_send(engine, TAILQ_FIRST(sends)))
        continue;
    if (TAILQ_EMPTY(sends))
        bitset_remove(&engine->sending, index_of(peer, MESSAGES));
}

/* If there is no memory for it, the group fails. */
static struct orphan *new_orphan(struct engine *engine, struct group *group, struct transfer send, uint64_t size)
{
    struct orphan *orphan = malloc(sizeof *orphan + size);
    if (!orphan) {
        group_fail(engine, group, because(FAULT_NO_MEMORY, send.peer));
        return NULL;
    }
    orphan->buffer = (struct buffer){.data = orphan->data, .size = size};
    orphan->op =
        (struct op){.kind = OP_SEND, .orphan = true, .group = group, .buffers = &orphan->buffer, .transfer = send};
    engine->unfinished++;
    engine->transfers++;
    engine->orphans++;
    return orphan;
}

void send_cancel(struct engine *engine, struct op *op)
{
    if (op->transfer.begun && !is_accepted(op)) {
        uint64_t sent = op->transfer.sent, size = op->buffers->size;
        struct orphan *orphan = new_orphan(engine, op->group, op->transfer, size);
        if (!orphan)
            return;
        buffer_copy_out(op->buffers, orphan->data + sent, sent, size - sent);
        TAILQ_INSERT_BEFORE(op, &orphan->op, in_list);
    }
    end_send(engine, op, REVOKED);
}

void send_receipt(struct engine *engine, struct group *group, int peer, uint64_t receipt)
{
    struct orphan *orphan = new_orphan(engine, group, (struct transfer){.peer = peer, .tag = receipt}, 0);
    if (orphan) {
        send_post(engine, &orphan->op);
        advance_sends_to(engine, peer);
    }
}

void sends_advance(struct engine *engine)
{
    FOR_EACH_IN (index, &engine->sending)
        advance_sends_to(engine, index / STREAMS);
}

void sends_fail_group(struct engine *engine, struct group *group)
{
    for (int i = 0; i < group->size; i++)
        for (struct op *op = TAILQ_FIRST(&engine->peers[group->ranks[i]].sends), *next; op; op = next) {
            next = TAILQ_NEXT(op, in_list);
            if (op->group == group)
                end_send(engine, op, group->failure);
        }
}
