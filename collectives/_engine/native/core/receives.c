/* Matches messages with receives. A message that no receive wants yet gets memory of its own, and moves to the
 * receiver's buffer when one does. */
#include "engine.h"

#include <stdlib.h>

#include "../kernels/copy.h"

/* Matching */

static bool matches(const struct op *op, const struct message *message)
{
    return (op->peer == WILDCARD || op->peer == message->source) && (op->tag == WILDCARD || op->tag == message->tag);
}

static void count_receiver(struct engine *engine, const struct op *op, int change)
{
    if (op->peer != WILDCARD)
        engine->peers[op->peer].receivers += change;
    else
        for (int i = 0; i < op->group->size; i++)
            engine->peers[op->group->ranks[i]].receivers += change;
}

static void unpost(struct engine *engine, struct op *op)
{
    TAILQ_REMOVE(&op->group->receives, op, link);
    count_receiver(engine, op, -1);
}

/* Ends a message, and with it the receive that has it. */
static void end_message(struct engine *engine, struct message *message, struct failure failure)
{
    struct op *op = message->receiver;
    if (op && !failure.fault && message->owns_data) {
        op->buffers->data = message->data;
        op->buffers->size = message->total;
        op->buffers->owns_data = true;
    } else if (message->owns_data) {
        free(message->data);
    }
    if (op)
        op_finish(engine, op, failure);
    if (engine->peers[message->source].incoming == message)
        engine->peers[message->source].incoming = NULL;
    TAILQ_REMOVE(&message->group->messages, message, link);
    free(message);
}

static void end_if_received(struct engine *engine, struct message *message)
{
    if (message->receiver && !message->data)
        end_message(engine, message, because(FAULT_NO_MEMORY, message->source));
    else if (message->receiver && message->arrived == message->total)
        end_message(engine, message, SUCCESS);
}

/* Move what has arrived so far to other memory. */
static void relocate(struct engine *engine, struct message *message, char *data, bool owned)
{
    uint64_t arrived = message->arrived;
    if (engine->peers[message->source].incoming == message)
        arrived += channel_to(engine, message->source, MESSAGES)->delivered;
    if (data && message->data)
        copy_bytes(data, message->data, arrived > message->pulled ? arrived : message->pulled);
    if (message->owns_data)
        free(message->data);
    message->data = data;
    message->owns_data = owned;
}

/* Gives the message to a receive that matches it. A probe, or a receive that it does not fit, ends and leaves it. */
static bool offer(struct engine *engine, struct message *message, struct op *op)
{
    struct buffer *buffer = op->buffers;
    op->peer = message->source;
    op->tag = message->tag;
    enum fault fault = buffer_describe(buffer, message->description, message->described);
    if (!fault && buffer->data && buffer->size != message->total)
        fault = FAULT_UNFIT;
    if (fault || op->kind == OP_PROBE) {
        op_finish(engine, op, because(fault, message->source));
        return false;
    }
    message->receiver = op;
    op->message = message;
    return true;
}

static void offer_to_posted(struct engine *engine, struct message *message)
{
    for (struct op *op = TAILQ_FIRST(&message->group->receives), *next; op && !message->receiver; op = next) {
        next = TAILQ_NEXT(op, link);
        if (matches(op, message)) {
            unpost(engine, op);
            offer(engine, message, op);
        }
    }
}

static void move_to_receiver(struct engine *engine, struct message *message)
{
    if (message->receiver && message->receiver->buffers->data && message->data)
        relocate(engine, message, message->receiver->buffers->data, false);
}

static struct message *begin_message(struct engine *engine, struct group *group, int source, const struct frame *frame,
                                     const char *description)
{
    struct message *message = malloc(sizeof *message + frame->described);
    if (!message) {
        group_fail(engine, group, because(FAULT_NO_MEMORY, source));
        return NULL;
    }
    *message = (struct message){
        .group = group, .source = source, .tag = frame->check, .total = frame->total, .described = frame->described};
    copy_bytes(message->description, description, frame->described);
    TAILQ_INSERT_TAIL(&group->messages, message, link);
    offer_to_posted(engine, message);
    message->owns_data = !message->receiver || !message->receiver->buffers->data;
    message->data = message->owns_data ? allocate_bulk(message->total) : message->receiver->buffers->data;
    return message;
}

/* Receiving */

void receive_post(struct engine *engine, struct op *op)
{
    struct message *message;
    TAILQ_FOREACH (message, &op->group->messages, link) {
        if (message->receiver || !matches(op, message))
            continue;
        if (offer(engine, message, op)) {
            move_to_receiver(engine, message);
            end_if_received(engine, message);
        }
        return;
    }
    enum fault fault = op->peer == WILDCARD ? NO_FAULT : group_cannot_receive(engine, op->group, op->peer, MESSAGES);
    if (fault) {
        op_finish(engine, op, because(fault, op->peer));
        return;
    }
    TAILQ_INSERT_TAIL(&op->group->receives, op, link);
    count_receiver(engine, op, +1);
}

void receive_abandon(struct engine *engine, struct op *op)
{
    struct message *message = op->message;
    if (!message) {
        unpost(engine, op);
    } else {
        message->receiver = NULL;
        if (!message->owns_data)
            relocate(engine, message, allocate_bulk(message->total), true);
        offer_to_posted(engine, message);
        move_to_receiver(engine, message);
        end_if_received(engine, message);
    }
    op_finish(engine, op, GIVEN_UP);
}

void messages_end_from(struct engine *engine, struct group *group, int peer, enum fault fault)
{
    struct message *unfinished = engine->peers[peer].incoming;
    if (unfinished && unfinished->group == group)
        end_message(engine, unfinished, because(fault, peer));
    for (struct op *op = TAILQ_FIRST(&group->receives), *next; op; op = next) {
        next = TAILQ_NEXT(op, link);
        if (op->peer == peer) {
            unpost(engine, op);
            op_finish(engine, op, because(fault, peer));
        }
    }
}

static void mourn(struct engine *engine, int peer)
{
    engine->peers[peer].mourned = true;
    engine->moves++;
    for (int bucket = 0; bucket < GROUP_BUCKETS; bucket++) {
        struct group *group;
        LIST_FOREACH (group, &engine->groups[bucket], in_bucket)
            messages_end_from(engine, group, peer, FAULT_LOST);
    }
}

/* Whether the frame starts a message or continues the one that is coming in. With none, it is one that we drop. */
static bool follows(const struct message *incoming, const struct frame *frame, bool taking)
{
    if (frame->kind == FRAME_MESSAGE && !taking)
        return !incoming && frame->check <= INT32_MAX;
    if (frame->kind != FRAME_MESSAGE && frame->kind != FRAME_MORE)
        return false;
    return !incoming || (frame->group == incoming->group->id && frame->length <= incoming->total - incoming->arrived);
}

static bool take_frame(struct engine *engine, int source)
{
    struct peer *peer = &engine->peers[source];
    struct channel *channel = &peer->channels[MESSAGES];
    const struct frame *frame = channel_peek(channel);
    if (!frame)
        return false;
    struct group *group = group_get(engine, frame->group);
    if (group && frame->kind == FRAME_ABORT)
        return group_take_abort(engine, group, source, MESSAGES);
    if (!group || !follows(peer->incoming, frame, channel->taking)) {
        channel_break(channel);
        return false;
    }
    if (frame->kind == FRAME_MESSAGE && !channel->taking && !group->failure.fault)
        peer->incoming = begin_message(engine, group, source, frame, channel->description);

    struct message *message = peer->incoming;
    char *target = message && message->data ? message->data + message->arrived : NULL;
    size_t filled = target ? channel_pull(channel, target, message->total - message->arrived) : 0;
    if (filled)
        message->pulled = message->arrived + filled;
    if (!channel_take(channel, target, outgrows_cache(frame->total)))
        return false;
    count_move(engine, frame->length);
    if (message) {
        message->arrived += frame->length;
        if (message->arrived == message->total)
            peer->incoming = NULL;
        end_if_received(engine, message);
    }
    return true;
}

static bool is_wanted(const struct peer *peer)
{
    return peer->receivers || (peer->incoming && peer->incoming->receiver);
}

static void take_in(struct engine *engine, int source, bool everything)
{
    struct peer *peer = &engine->peers[source];
    renew_quota(engine);
    while (engine->quota > 0 && (everything || is_wanted(peer)) && take_frame(engine, source))
        continue;
    if (peer->channels[MESSAGES].ended && !peer->mourned)
        mourn(engine, source);
}

void messages_sweep(struct engine *engine, int peer)
{
    take_in(engine, peer, true);
}

void receive_from_self(struct engine *engine, struct group *group, const struct frame *frame,
                       const struct buffer *buffer)
{
    struct message *message = begin_message(engine, group, engine->rank, frame, buffer->description);
    if (!message)
        return;
    if (message->data)
        copy_bytes(message->data, buffer->data, message->total);
    message->arrived = message->total;
    end_if_received(engine, message);
}

void receives_advance(struct engine *engine)
{
    for (int peer = 0; peer < engine->size; peer++)
        if (is_wanted(&engine->peers[peer]))
            take_in(engine, peer, false);
}

void receives_fail_group(struct engine *engine, struct group *group)
{
    for (struct op *op; (op = TAILQ_FIRST(&group->receives));) {
        unpost(engine, op);
        op_finish(engine, op, group->failure);
    }
    while (!TAILQ_EMPTY(&group->messages))
        end_message(engine, TAILQ_FIRST(&group->messages), group->failure);
}
