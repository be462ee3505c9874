/* Runs a plan, one chunk of one instruction at a time. Nothing here blocks: a step that cannot go on is tried again. */
#include "engine.h"

#include "../kernels/copy.h"

/* An instruction, at one chunk. */
struct step {
    struct engine *engine;
    struct op *op;
    const struct instruction *instruction;
    uint64_t chunk;
    uint64_t length, elements; /* of the whole span, and of this chunk */
    struct failure failure;
};

/* The functions below return false or NULL when a step cannot go on, for now or, if they call this, for good. */
static bool fail(struct step *step, enum fault fault, int peer)
{
    if (fault && !step->failure.fault)
        step->failure = (struct failure){fault, peer, step->op->number};
    return false;
}

/* The operand's peer, as a rank of the job. */
static int peer_of(const struct op *op, const struct operand *operand)
{
    return op->group->ranks[operand->peer];
}

static size_t width_of(const struct op *op, const struct operand *operand)
{
    return operand->span.partial ? op->collective.partial_width : op->collective.width;
}

static struct buffer *buffer_of(struct op *op, const struct operand *operand)
{
    return operand->span.buffer < 0 ? &op->collective.scratch : &op->buffers[operand->span.buffer];
}

static void measure(struct step *step)
{
    const struct collective *call = &step->op->collective;
    const struct span *span = &step->instruction->extent;
    step->length = span->parts == WHOLE
                       ? step->op->buffers[span->buffer].size
                       : edge_of(call->count, span->last, span->parts) - edge_of(call->count, span->first, span->parts);
    step->elements = smaller(call->chunk, step->length - step->chunk * call->chunk);
}

/* The step's chunk of a buffer. */
static char *locate(struct step *step, const struct operand *operand)
{
    static char nothing;
    const struct collective *call = &step->op->collective;
    const struct span *span = &operand->span;
    if (!step->elements)
        return &nothing;
    if (span->buffer == CARRY || span->buffer == SECOND_CARRY)
        return call->scratch.data + (span->buffer == CARRY ? 0 : call->carry_bytes);

    struct buffer *buffer = buffer_of(step->op, operand);
    size_t width = width_of(step->op, operand);
    uint64_t start = (edge_of(call->count, span->first, span->parts) + step->chunk * call->chunk) * width;
    if (span->buffer == STAGING)
        start += call->plan->carries * call->carry_bytes;
    bool inside = (buffer->data || buffer->pieces) && start + step->elements * width <= buffer->size;
    char *data = inside ? (char *)buffer_chunk(buffer, start, step->elements * width) : NULL;
    if (!data)
        fail(step, inside ? FAULT_NO_MEMORY : FAULT_MISMATCH, step->engine->rank);
    return data;
}

/* Makes a buffer ready for the `size` bytes that `peer` sends under this type header. */
static bool prepare(struct step *step, const struct operand *operand, int peer, const char *type_header,
                    size_t type_header_bytes, uint64_t size)
{
    struct buffer *buffer = buffer_of(step->op, operand);
    enum fit fit = buffer_accept(buffer, type_header, type_header_bytes, size);
    if (fit != FITS) {
        step->op->mismatched = operand->span.buffer;
        return fail(step, fit == BUFFER_MISMATCH ? FAULT_BUFFER_MISMATCH : FAULT_NO_MEMORY, peer);
    }
    if (!buffer->data) {
        buffer->data = allocate_bulk(size);
        buffer->owns_data = true;
    }
    measure(step);
    return buffer->data || fail(step, FAULT_NO_MEMORY, peer);
}

/* The group's next frame from a peer, which must be of this very call. */
static const struct frame *next_frame(struct step *step, int peer)
{
    struct engine *engine = step->engine;
    struct op *op = step->op;
    struct member *member = &op->group->members[peer];
    const struct frame *frame = member->first ? &member->first->frame : NULL;
    while (!frame) {
        frame = member->aborted[COLLECTIVES] ? NULL : peek_at(engine, peer, COLLECTIVES);
        if (frame && frame->group == op->group->id && frame->kind == FRAME_COLLECTIVE)
            break;
        if (!frame || engine->quota <= 0 || !queue_unexpected(engine, peer)) {
            fail(step, group_cannot_receive(engine, op->group, peer, COLLECTIVES), peer);
            return NULL;
        }
        frame = NULL;
    }
    if (frame->number == op->number && frame->check == op->collective.check)
        return frame;
    step->failure = (struct failure){FAULT_MISMATCH, peer, smaller(frame->number, op->number)};
    return NULL;
}

static bool has_expected_size(struct step *step, const struct operand *operand, const struct frame *frame)
{
    size_t width = width_of(step->op, operand);
    return (frame->length == step->elements * width && frame->total == step->length * width) ||
           fail(step, FAULT_MISMATCH, peer_of(step->op, operand));
}

/* Whether the input and the output are one, and the call receives into it. */
static bool overwrites_input(const struct op *op)
{
    return op->collective.plan->hears_any && op->buffer_count == 2 &&
           op->buffers[INPUT].data == op->buffers[OUTPUT].data;
}

static bool run_send(struct step *step)
{
    struct op *op = step->op;
    const struct operand *operand = step->instruction->operands;
    const struct buffer *buffer = buffer_of(op, operand);
    int peer = peer_of(op, operand);
    struct channel *channel = channel_to(step->engine, peer, COLLECTIVES);
    struct frame frame = {
        .kind = FRAME_COLLECTIVE,
        .group = op->group->id,
        .number = op->number,
        .check = op->collective.check,
        .total = step->length * width_of(op, operand),
        .length = step->elements * width_of(op, operand),
        .type_header_bytes = step->chunk ? 0 : buffer->type_header_bytes,
    };
    const char *data = locate(step, operand);
    enum fault fault = group_cannot_send(step->engine, op->group, peer, COLLECTIVES);
    if (!data || fault)
        return fail(step, fault, peer);
    bool offered = step->instruction->offered && !buffer->pieces && !overwrites_input(op);
    enum frame_place place = step->chunk ? LATER : offered ? FIRST_OF_OFFERED : FIRST;
    if (op_send(step->engine, op, index_of(peer, COLLECTIVES), &frame, buffer->type_header, data, place))
        return true;
    if (channel->unwritable)
        return fail(step, FAULT_LOST, peer);
    make_room_for(step->engine, op, peer);
    return false;
}

static bool run_recv(struct step *step)
{
    const struct operand *operand = step->instruction->operands;
    int peer = peer_of(step->op, operand);
    struct channel *channel = channel_to(step->engine, peer, COLLECTIVES);
    struct member *member = &step->op->group->members[peer];
    const struct frame *frame = next_frame(step, peer);
    if (!frame)
        return false;
    if (operand->span.parts == WHOLE && step->chunk == 0 && (member->first || !channel->taking)) {
        const char *type_header = member->first ? member->first->body + frame->length : channel->type_header;
        if (!prepare(step, operand, peer, type_header, frame->type_header_bytes, frame->total))
            return false;
    }
    char *target = has_expected_size(step, operand, frame) ? locate(step, operand) : NULL;
    if (!target)
        return false;
    if (member->first) {
        if (!(frame->flags & FRAME_COPIED))
            copy_bytes(target, member->first->body, frame->length);
        drop_unexpected(member);
        return true;
    }
    const struct buffer *buffer = buffer_of(step->op, operand);
    uint64_t rest_of_span = frame->total - step->chunk * step->op->collective.chunk * width_of(step->op, operand);
    if (rest_of_span > frame->length && operand->span.buffer >= 0 && !overwrites_input(step->op))
        channel_copy_directly(channel, target, smaller(rest_of_span, buffer->data + buffer->size - target));
    return channel_take(channel, target, outgrows_cache(buffer->size)) ||
           fail(step, channel->ended ? FAULT_LOST : NO_FAULT, peer);
}

static bool run_copy(struct step *step)
{
    const struct operand *to = &step->instruction->operands[0], *from = &step->instruction->operands[1];
    const struct buffer *original = buffer_of(step->op, from);
    if (to->span.parts == WHOLE && step->chunk == 0 &&
        !prepare(step, to, step->engine->rank, original->type_header, original->type_header_bytes, step->length))
        return false;
    char *target = locate(step, to), *source = locate(step, from);
    if (target && source)
        copy_bulk(target, source, step->elements * width_of(step->op, to),
                  outgrows_cache(buffer_of(step->op, to)->size));
    return target && source;
}

static const char *data_to_fold(struct step *step, const struct operand *operand)
{
    if (operand->peer == LOCAL)
        return locate(step, operand);
    int peer = peer_of(step->op, operand);
    const struct frame *frame = next_frame(step, peer);
    if (!frame || !has_expected_size(step, operand, frame))
        return NULL;
    struct channel *channel = channel_to(step->engine, peer, COLLECTIVES);
    struct member *member = &step->op->group->members[peer];
    const char *data = member->first ? member->first->body : channel_data(channel);
    if (!data && channel->ended)
        fail(step, FAULT_LOST, peer);
    return data;
}

static bool run_fold(struct step *step)
{
    struct op *op = step->op;
    const struct instruction *instruction = step->instruction;
    const struct operand *operands = instruction->operands;
    struct source *sources = step->engine->sources;
    size_t *awaited = &op->collective.awaited;
    if (*awaited && !step->engine->thorough && !data_to_fold(step, &operands[*awaited]))
        return false;
    char *target = locate(step, &operands[0]);
    /* Look at all of them, so that a slow peer does not hide a lost one. */
    *awaited = 0;
    for (size_t i = 1; i < instruction->operand_count; i++) {
        sources[i - 1] = (struct source){data_to_fold(step, &operands[i]), width_of(op, &operands[i])};
        *awaited = sources[i - 1].data ? *awaited : i;
    }
    if (!target || *awaited)
        return false;
    kernel_fold(&op->collective.kernel, target, width_of(op, &operands[0]), sources, instruction->operand_count - 1,
                step->elements, instruction->contributors);
    for (size_t i = 1; i < instruction->operand_count; i++) {
        if (operands[i].peer == LOCAL)
            continue;
        int peer = peer_of(op, &operands[i]);
        if (op->group->members[peer].first)
            drop_unexpected(&op->group->members[peer]);
        else
            channel_release(channel_to(step->engine, peer, COLLECTIVES));
    }
    return true;
}

static bool run_step(struct step *step)
{
    static bool (*const run[])(struct step *) = {
        [SEND] = run_send, [RECV] = run_recv, [COPY] = run_copy, [FOLD] = run_fold};
    if (!run[step->instruction->kind](step))
        return false;
    step->engine->steps++;
    count_move(step->engine, step->elements * step->op->collective.width);
    return true;
}

/* Goes on with the present tick of the present phase, and says whether it is complete. */
static bool run_tick(struct step *step)
{
    struct collective *call = &step->op->collective;
    do {
        step->instruction = &call->plan->instructions[call->next];
        if (call->tick < step->instruction->delay) {
            call->more = true;
        } else {
            step->chunk = call->tick - step->instruction->delay;
            measure(step);
            if ((!step->chunk || step->chunk * call->chunk < step->length) && !run_step(step))
                return false;
            call->more |= (step->chunk + 1) * call->chunk < step->length;
        }
        call->next++;
    } while (!step->instruction->ends_phase);
    return true;
}

/* The peer for which a frame of this instruction still waits in a backlog, or -1. */
static int backlogged_for(struct engine *engine, const struct op *op, const struct instruction *instruction)
{
    int peer = op->backlogged && instruction->kind == SEND ? peer_of(op, instruction->operands) : -1;
    return peer >= 0 && channel_to(engine, peer, COLLECTIVES)->backlog_owner == op ? peer : -1;
}

/* A call returns only when its frames are out of this process, so that they arrive even if we then compute. */
static bool run_out_backlogs(struct step *step)
{
    const struct plan *plan = step->op->collective.plan;
    for (size_t i = 0; step->op->backlogged && i < plan->instruction_count; i++) {
        int peer = backlogged_for(step->engine, step->op, &plan->instructions[i]);
        if (peer >= 0)
            return fail(step, channel_to(step->engine, peer, COLLECTIVES)->unwritable ? FAULT_LOST : NO_FAULT, peer);
    }
    return true;
}

static bool run_plan(struct step *step)
{
    struct collective *call = &step->op->collective;
    while (call->next < call->plan->instruction_count) {
        if (!run_tick(step))
            return false;
        if (!call->more) {
            call->phase = call->next;
            call->tick = 0;
            continue;
        }
        call->tick++;
        call->next = call->phase;
        call->more = false;
        if (step->engine->quota <= 0)
            return false;
    }
    return run_out_backlogs(step);
}

static void advance_group(struct engine *engine, struct group *group)
{
    renew_quota(engine);
    for (struct op *op; (op = TAILQ_FIRST(&group->collectives));) {
        struct step step = {.engine = engine, .op = op};
        if (!run_plan(&step)) {
            if (step.failure.fault)
                group_fail(engine, group, step.failure);
            return;
        }
        TAILQ_REMOVE(&group->collectives, op, in_list);
        op_finish(engine, op, step.failure);
    }
}

void collectives_advance(struct engine *engine)
{
    for (struct group *group = TAILQ_FIRST(&engine->busy), *next; group; group = next) {
        advance_group(engine, group);
        next = TAILQ_NEXT(group, in_busy);
        if (TAILQ_EMPTY(&group->collectives)) {
            TAILQ_REMOVE(&engine->busy, group, in_busy);
            group->busy = false;
        }
    }
}

void collective_post(struct engine *engine, struct op *op)
{
    struct group *group = op->group;
    op->number = ++group->started;
    TAILQ_INSERT_TAIL(&group->collectives, op, in_list);
    if (!group->busy)
        TAILQ_INSERT_TAIL(&engine->busy, group, in_busy);
    group->busy = true;

    struct collective *call = &op->collective;
    const struct span *staging = &call->plan->staging;
    call->chunk = call->plan->chunk_bytes >> __builtin_ctzl(call->partial_width); /* a power of two */
    call->carry_bytes = smaller(call->count, call->chunk) * call->partial_width;
    call->scratch.size =
        call->plan->carries * call->carry_bytes + edge_of(call->count, staging->last, staging->parts) * call->width;
    call->scratch.owns_data = call->scratch.size > 0;
    if (call->scratch.owns_data && !(call->scratch.data = allocate_bulk(call->scratch.size)))
        group_fail(engine, group, (struct failure){FAULT_NO_MEMORY, -1, op->number});
}

static bool has_whole_frame(struct engine *engine, struct group *group, int peer)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    bool complete =
        channel->shared || channel->end - channel->start >= channel->head.type_header_bytes + channel->head.length;
    return group->members[peer].first || (channel->has_head && channel->head.group == group->id && complete);
}

void collective_needs(struct engine *engine, struct op *op, bool *needed)
{
    const struct plan *plan = op->collective.plan;
    if (op->collective.next == plan->instruction_count) {
        for (size_t i = 0; i < plan->instruction_count; i++) {
            int peer = backlogged_for(engine, op, &plan->instructions[i]);
            if (peer >= 0)
                needed[peer] = true;
        }
        return;
    }
    const struct instruction *instruction = &plan->instructions[op->collective.next];
    for (size_t i = 0; i < instruction->operand_count; i++) {
        if (instruction->operands[i].peer == LOCAL)
            continue;
        int peer = peer_of(op, &instruction->operands[i]);
        if (instruction->kind != FOLD || !has_whole_frame(engine, op->group, peer))
            needed[peer] = true;
    }
}
