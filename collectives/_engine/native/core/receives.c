/* Matches messages with receives. A message that no receive wants yet gets memory of its own, and moves to the
 * receiver's buffer when one does. Both wait in queues by source, so nothing walks past the traffic of others.
 *
 * A synchronous message names a receipt: a tag beyond the users', with which its receiver answers in an empty message.
 */
#include "engine.h"

#include <stdlib.h>

#include "../kernels/copy.h"

enum { FEW_SOURCES = 8 };

/* Matching */

static bool takes_tag(const struct op *op, int64_t tag)
{
    return op->transfer.tag == tag || (op->transfer.tag == WILDCARD && tag <= LARGEST_TAG);
}

static struct op_queue *queue_of(const struct op *op)
{
    return op->transfer.peer == WILDCARD ? &op->group->wildcards : &op->group->members[op->transfer.peer].receives;
}

static void post(struct engine *engine, struct op *op)
{
    int peer = op->transfer.peer;
    if (peer != WILDCARD) {
        engine->peers[peer].receivers++;
        bitset_add(&engine->named, index_of(peer, MESSAGES));
    } else if (TAILQ_EMPTY(&op->group->wildcards)) {
        LIST_INSERT_HEAD(&engine->listening, op->group, in_listening);
    }
    op->transfer.order = op->group->receives_posted++;
    TAILQ_INSERT_TAIL(queue_of(op), op, in_list);
}

static void unpost(struct engine *engine, struct op *op)
{
    TAILQ_REMOVE(queue_of(op), op, in_list);
    if (op->transfer.peer != WILDCARD)
        engine->peers[op->transfer.peer].receivers--;
    else if (TAILQ_EMPTY(&op->group->wildcards))
        LIST_REMOVE(op->group, in_listening);
}

bool receives_await(const struct engine *engine, int peer)
{
    const struct group *group;
    LIST_FOREACH (group, &engine->listening, in_listening)
        if (group->members[peer].place)
            return true;
    return engine->peers[peer].receivers > 0;
}

/* The earliest of the posted receives that match. The two queues are walked side by side, in posting order. */
static struct op *find_receive(const struct message *message)
{
    struct op *named = TAILQ_FIRST(&message->group->members[message->source].receives);
    struct op *wildcard = TAILQ_FIRST(&message->group->wildcards);
    while (named || wildcard) {
        struct op **next =
            !wildcard || (named && named->transfer.order < wildcard->transfer.order) ? &named : &wildcard;
        if (takes_tag(*next, message->tag))
            return *next;
        *next = TAILQ_NEXT(*next, in_list);
    }
    return NULL;
}

static struct message *find_message(const struct op *op)
{
    bool any = op->transfer.peer == WILDCARD;
    struct message *message = TAILQ_FIRST(any ? &op->group->messages : &op->group->members[op->transfer.peer].messages);
    while (message && (message->receiver || !takes_tag(op, message->tag)))
        message = any ? TAILQ_NEXT(message, in_group) : TAILQ_NEXT(message, from_source);
    return message;
}

/* Ends a message, and with it the receive that has it. */
static void end_message(struct engine *engine, struct message *message, struct failure failure)
{
    struct op *op = message->receiver;
    if (op && !failure.fault && message->owns_data) {
        op->buffers->data = message->data;
        op->buffers->owns_data = true;
    } else if (message->owns_data) {
        free(message->data);
    }
    if (op)
        op_finish(engine, op, failure);
    if (engine->peers[message->source].incoming == message)
        engine->peers[message->source].incoming = NULL;
    TAILQ_REMOVE(&message->group->messages, message, in_group);
    TAILQ_REMOVE(&message->group->members[message->source].messages, message, from_source);
    if (message->receipt && !failure.fault)
        send_receipt(engine, message->group, message->source, message->receipt);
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
        copy_bytes(data, message->data, arrived > message->copied ? arrived : message->copied);
    if (message->owns_data)
        free(message->data);
    message->data = data;
    message->owns_data = owned;
}

/* Gives the message to a receive that matches it. A probe, or a receive that it does not fit, ends and leaves it. */
static bool offer(struct engine *engine, struct message *message, struct op *op)
{
    struct buffer *buffer = op->buffers;
    op->transfer.peer = message->source;
    op->transfer.place = op->group->members[message->source].place - 1;
    op->transfer.tag = message->tag;
    if (buffer->at_most && buffer->size < message->total)
        buffer->data = NULL; /* the message is consumed all the same, and its size tells the caller */
    enum fit fit = buffer_accept(buffer, message->type_header, message->type_header_bytes, message->total);
    if (fit != FITS || op->kind == OP_PROBE) {
        op_finish(engine, op,
                  because(fit == FITS              ? NO_FAULT
                          : fit == BUFFER_MISMATCH ? FAULT_BUFFER_MISMATCH
                                                   : FAULT_NO_MEMORY,
                          message->source));
        return false;
    }
    bitset_add(&engine->named, index_of(message->source, MESSAGES)); /* for the rest of it */
    message->receiver = op;
    op->transfer.message = message;
    return true;
}

static void offer_to_posted(struct engine *engine, struct message *message)
{
    for (struct op *op; !message->receiver && (op = find_receive(message));) {
        unpost(engine, op);
        offer(engine, message, op);
    }
}

static void move_to_receiver(struct engine *engine, struct message *message)
{
    if (message->receiver && message->receiver->buffers->data && message->data)
        relocate(engine, message, message->receiver->buffers->data, false);
}

static struct message *begin_message(struct engine *engine, struct group *group, int source, const struct frame *frame,
                                     const char *type_header)
{
    struct message *message = malloc(sizeof *message + frame->type_header_bytes);
    if (!message) {
        group_fail(engine, group, because(FAULT_NO_MEMORY, source));
        return NULL;
    }
    *message = (struct message){.group = group,
                                .source = source,
                                .tag = frame->check,
                                .receipt = frame->number,
                                .total = frame->total,
                                .type_header_bytes = frame->type_header_bytes};
    copy_bytes(message->type_header, type_header, frame->type_header_bytes);
    TAILQ_INSERT_TAIL(&group->messages, message, in_group);
    TAILQ_INSERT_TAIL(&group->members[source].messages, message, from_source);
    offer_to_posted(engine, message);
    message->owns_data = !message->receiver || !message->receiver->buffers->data;
    message->data = message->owns_data ? allocate_bulk(message->total) : message->receiver->buffers->data;
    return message;
}

/* Receiving */

void receive_post(struct engine *engine, struct op *op)
{
    struct message *message = find_message(op);
    if (message) {
        if (offer(engine, message, op)) {
            move_to_receiver(engine, message);
            end_if_received(engine, message);
        }
        return;
    }
    int peer = op->transfer.peer;
    enum fault fault = peer == WILDCARD ? NO_FAULT : group_cannot_receive(engine, op->group, peer, MESSAGES);
    if (fault) {
        op_finish(engine, op, because(fault, peer));
        return;
    }
    post(engine, op);
}

static void fail_receives(struct engine *engine, struct op_queue *queue, struct failure failure)
{
    for (struct op *op; (op = TAILQ_FIRST(queue));) {
        unpost(engine, op);
        op_finish(engine, op, failure);
    }
}

void receive_cancel(struct engine *engine, struct op *op)
{
    struct message *message = op->transfer.message;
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
    op_finish(engine, op, REVOKED);
}

void messages_end_from(struct engine *engine, struct group *group, int peer, enum fault fault)
{
    struct message *unfinished = engine->peers[peer].incoming;
    if (unfinished && unfinished->group == group)
        end_message(engine, unfinished, because(fault, peer));
    fail_receives(engine, &group->members[peer].receives, because(fault, peer));
}

static void handle_loss(struct engine *engine, int peer)
{
    engine->peers[peer].loss_handled = true;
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
        return !incoming && frame->check <= INT64_MAX && frame->number <= INT64_MAX;
    if (frame->kind != FRAME_MESSAGE && frame->kind != FRAME_MORE)
        return false;
    return !incoming || (frame->group == incoming->group->id && frame->length <= incoming->total - incoming->arrived);
}

static bool take_frame(struct engine *engine, int source)
{
    struct peer *peer = &engine->peers[source];
    struct channel *channel = &peer->channels[MESSAGES];
    const struct frame *frame = peek_at(engine, source, MESSAGES);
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
        peer->incoming = begin_message(engine, group, source, frame, channel->type_header);

    struct message *message = peer->incoming;
    char *target = message && message->data ? message->data + message->arrived : NULL;
    size_t filled = target ? channel_copy_directly(channel, target, message->total - message->arrived) : 0;
    if (filled)
        message->copied = message->arrived + filled;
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

static bool is_wanted(const struct engine *engine, int source)
{
    const struct message *incoming = engine->peers[source].incoming;
    return (incoming && incoming->receiver) || receives_await(engine, source);
}

static void take_in(struct engine *engine, int source, bool everything)
{
    struct peer *peer = &engine->peers[source];
    renew_quota(engine);
    while (engine->quota > 0 && (everything || is_wanted(engine, source)) && take_frame(engine, source))
        continue;
    if (peer->channels[MESSAGES].ended && !peer->loss_handled)
        handle_loss(engine, source);
}

void messages_sweep(struct engine *engine, int peer)
{
    take_in(engine, peer, true);
}

void receive_from_self(struct engine *engine, struct group *group, const struct frame *frame, struct buffer *buffer)
{
    struct message *message = begin_message(engine, group, engine->rank, frame, buffer->type_header);
    if (!message)
        return;
    if (message->data)
        buffer_copy_out(buffer, message->data, 0, message->total);
    message->arrived = message->total;
    end_if_received(engine, message);
}

/* The sources that are wanted, or -1 if they are many. Looking at a few is quicker than asking which have news. */
static int few_wanted_sources(struct engine *engine, int *sources)
{
    int count = 0;
    const struct group *group;
    LIST_FOREACH (group, &engine->listening, in_listening) {
        if (count + group->size > FEW_SOURCES)
            return -1;
        for (int i = 0; i < group->size; i++)
            sources[count++] = group->ranks[i];
    }
    FOR_EACH_IN (index, &engine->named) {
        if (!is_wanted(engine, index / STREAMS))
            bitset_remove(&engine->named, index);
        else if (count < FEW_SOURCES)
            sources[count++] = index / STREAMS;
        else
            return -1;
    }
    return count;
}

void receives_advance(struct engine *engine)
{
    int sources[FEW_SOURCES], count = few_wanted_sources(engine, sources);
    for (int i = 0; i < count; i++)
        take_in(engine, sources[i], false);
    if (count >= 0)
        return;
    engine_collect_news(engine);
    FOR_EACH_IN (index, &engine->pending) {
        if (index % STREAMS != MESSAGES || !is_wanted(engine, index / STREAMS))
            continue;
        take_in(engine, index / STREAMS, false);
        if (!channel_may_have_frames(channel_at(engine, index)) && !channel_at(engine, index)->hung_up)
            bitset_remove(&engine->pending, index);
    }
}

void receives_fail_group(struct engine *engine, struct group *group)
{
    fail_receives(engine, &group->wildcards, group->failure);
    for (int i = 0; i < group->size; i++)
        fail_receives(engine, &group->members[group->ranks[i]].receives, group->failure);
    while (!TAILQ_EMPTY(&group->messages))
        end_message(engine, TAILQ_FIRST(&group->messages), group->failure);
}
