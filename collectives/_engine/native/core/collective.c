#include "engine.h"

#include "../kernels/copy.h"

/* An instruction, at one chunk. */
struct step {
    struct engine *engine;
    struct op *op;
    const struct instruction *instruction;
    uint64_t chunk;
    struct failure failure;
};

/* The functions below give false or NULL when a step cannot go on, for now or, if they call this, for good. */
static bool fail(struct step *step, enum fault fault, int peer)
{
    if (fault && !step->failure.fault)
        step->failure = (struct failure){fault, peer, step->op->number};
    return false;
}

static uint64_t length_of(const struct op *op, const struct instruction *instruction)
{
    if (instruction->length != WHOLE)
        return instruction->length;
    return op->buffers[instruction->operands[instruction->operand_count - 1].buffer].size;
}

static uint64_t elements_in(const struct step *step)
{
    uint64_t chunk = step->op->plan->chunk;
    return smaller(chunk, length_of(step->op, step->instruction) - step->chunk * chunk);
}

/* The step's chunk of a buffer. */
static char *locate(struct step *step, const struct operand *operand)
{
    static char nothing;
    const struct buffer *buffer = &step->op->buffers[operand->buffer];
    uint64_t start = operand->offset + step->chunk * operand->stride, bytes = elements_in(step) * operand->width;
    if (!bytes)
        return &nothing;
    if (buffer->data && start + bytes <= buffer->size)
        return buffer->data + start;
    fail(step, FAULT_UNFIT, operand->peer);
    return NULL;
}

/* Make a buffer ready for `size` bytes of described data. */
static bool accept(struct step *step, const struct operand *operand, const char *description, size_t described,
                   uint64_t size)
{
    struct buffer *buffer = &step->op->buffers[operand->buffer];
    enum fault fault = buffer_describe(buffer, description, described);
    if (fault || buffer->data)
        return (!fault && buffer->size == size) || fail(step, fault ? fault : FAULT_UNFIT, operand->peer);
    buffer->data = allocate_bulk(size);
    buffer->size = size;
    buffer->owns_data = true;
    return buffer->data || fail(step, FAULT_NO_MEMORY, operand->peer);
}

/* The group's next frame from a peer, which must be of this very call. */
static const struct frame *next_frame(struct step *step, int peer)
{
    struct engine *engine = step->engine;
    struct op *op = step->op;
    struct member *member = &op->group->members[peer];
    const struct frame *frame = member->first ? &member->first->frame : NULL;
    while (!frame) {
        frame = member->aborted[COLLECTIVES] ? NULL : channel_peek(channel_to(engine, peer, COLLECTIVES));
        if (frame && frame->group == op->group->id && frame->kind == FRAME_COLLECTIVE)
            break;
        if (!frame || engine->quota <= 0 || !set_frame_aside(engine, peer)) {
            fail(step, group_cannot_receive(engine, op->group, peer, COLLECTIVES), peer);
            return NULL;
        }
        frame = NULL;
    }
    if (frame->number == op->number && frame->check == op->plan->check)
        return frame;
    step->failure = (struct failure){FAULT_MISMATCH, peer, smaller(frame->number, op->number)};
    return NULL;
}

static bool has_expected_size(struct step *step, const struct operand *operand, const struct frame *frame)
{
    return (frame->length == elements_in(step) * operand->width &&
            frame->total == length_of(step->op, step->instruction) * operand->width) ||
           fail(step, FAULT_MISMATCH, operand->peer);
}

/* Whether the input and the output are one, and the call receives into it. */
static bool overwrites_input(const struct op *op)
{
    enum { INPUT = 1, OUTPUT, BUFFERS_OF_ARRAY_CALL };
    return op->plan->hears_any && op->plan->buffer_count == BUFFERS_OF_ARRAY_CALL &&
           op->buffers[INPUT].data == op->buffers[OUTPUT].data;
}

static bool run_send(struct step *step)
{
    struct op *op = step->op;
    const struct operand *operand = step->instruction->operands;
    const struct buffer *buffer = &op->buffers[operand->buffer];
    struct channel *channel = channel_to(step->engine, operand->peer, COLLECTIVES);
    struct frame frame = {
        .kind = FRAME_COLLECTIVE,
        .group = op->group->id,
        .number = op->number,
        .check = op->plan->check,
        .total = length_of(op, step->instruction) * operand->width,
        .length = elements_in(step) * operand->width,
        .described = step->chunk ? 0 : buffer->described,
    };
    const char *data = locate(step, operand);
    enum fault fault = group_cannot_send(step->engine, op->group, operand->peer, COLLECTIVES);
    if (!data || fault)
        return fail(step, fault, operand->peer);
    bool offered = step->instruction->offered && !overwrites_input(op);
    enum frame_place place = step->chunk ? LATER : offered ? FIRST_OF_OFFERED : FIRST;
    if (op_send(step->engine, op, channel, &frame, buffer->description, data, place))
        return true;
    if (channel->unwritable)
        return fail(step, FAULT_LOST, operand->peer);
    make_room_for(step->engine, op, operand->peer);
    return false;
}

static bool run_recv(struct step *step)
{
    const struct operand *operand = step->instruction->operands;
    struct channel *channel = channel_to(step->engine, operand->peer, COLLECTIVES);
    struct member *member = &step->op->group->members[operand->peer];
    const struct frame *frame = next_frame(step, operand->peer);
    if (!frame)
        return false;
    if (step->instruction->length == WHOLE && step->chunk == 0 && (member->first || !channel->taking)) {
        const char *description = member->first ? member->first->body + frame->length : channel->description;
        if (!accept(step, operand, description, frame->described, frame->total))
            return false;
    }
    char *target = has_expected_size(step, operand, frame) ? locate(step, operand) : NULL;
    if (!target)
        return false;
    if (member->first) {
        if (!(frame->flags & FRAME_PULLED))
            copy_bytes(target, member->first->body, frame->length);
        drop_set_aside(member);
        return true;
    }
    const struct buffer *buffer = &step->op->buffers[operand->buffer];
    uint64_t rest_of_span = frame->total - step->chunk * operand->stride;
    if (operand->buffer != SCRATCH && !overwrites_input(step->op))
        channel_pull(channel, target, smaller(rest_of_span, buffer->data + buffer->size - target));
    return channel_take(channel, target, outgrows_cache(buffer->size)) ||
           fail(step, channel->ended ? FAULT_LOST : NO_FAULT, operand->peer);
}

static bool run_copy(struct step *step)
{
    const struct operand *to = &step->instruction->operands[0], *from = &step->instruction->operands[1];
    const struct buffer *original = &step->op->buffers[from->buffer];
    if (to->buffer != SCRATCH && !step->op->buffers[to->buffer].data &&
        !accept(step, to, original->description, original->described, length_of(step->op, step->instruction)))
        return false;
    char *target = locate(step, to), *source = locate(step, from);
    if (target && source)
        copy_bulk(target, source, elements_in(step) * to->width, outgrows_cache(step->op->buffers[to->buffer].size));
    return target && source;
}

static const char *data_to_fold(struct step *step, const struct operand *operand)
{
    if (operand->peer == LOCAL)
        return locate(step, operand);
    const struct frame *frame = next_frame(step, operand->peer);
    if (!frame || !has_expected_size(step, operand, frame))
        return NULL;
    struct channel *channel = channel_to(step->engine, operand->peer, COLLECTIVES);
    struct member *member = &step->op->group->members[operand->peer];
    const char *data = member->first ? member->first->body : channel_data(channel);
    if (!data && channel->ended)
        fail(step, FAULT_LOST, operand->peer);
    return data;
}

static bool run_fold(struct step *step)
{
    const struct instruction *instruction = step->instruction;
    const struct operand *operands = instruction->operands;
    struct source *sources = step->engine->sources;
    char *target = locate(step, &operands[0]);
    bool ready = target != NULL;
    /* Look at all of them, so that a slow peer does not hide a lost one. */
    for (size_t i = 1; i < instruction->operand_count; i++) {
        sources[i - 1] = (struct source){data_to_fold(step, &operands[i]), operands[i].width};
        ready &= sources[i - 1].data != NULL;
    }
    if (!ready)
        return false;
    kernel_fold(&step->op->plan->kernel, target, operands[0].width, sources, instruction->operand_count - 1,
                elements_in(step), instruction->contributors);
    for (size_t i = 1; i < instruction->operand_count; i++) {
        int peer = operands[i].peer;
        if (peer != LOCAL && step->op->group->members[peer].first)
            drop_set_aside(&step->op->group->members[peer]);
        else if (peer != LOCAL)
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
    count_move(step->engine, elements_in(step) * step->instruction->operands->width);
    return true;
}

static bool is_in_backlog(struct engine *engine, const struct op *op, const struct instruction *instruction)
{
    return op->backlogged && instruction->kind == SEND &&
           channel_to(engine, instruction->operands->peer, COLLECTIVES)->backlog_owner == op;
}

/* A call returns only when its frames are with the kernel, which delivers them even if we then compute. */
static bool run_out_backlogs(struct step *step)
{
    const struct plan *plan = step->op->plan;
    for (size_t i = 0; step->op->backlogged && i < plan->instruction_count; i++) {
        int peer = plan->instructions[i].operands->peer;
        if (is_in_backlog(step->engine, step->op, &plan->instructions[i]))
            return fail(step, channel_to(step->engine, peer, COLLECTIVES)->unwritable ? FAULT_LOST : NO_FAULT, peer);
    }
    return true;
}

static bool run_plan(struct step *step)
{
    struct op *op = step->op;
    const struct plan *plan = op->plan;
    for (;;) {
        for (; op->next < plan->instruction_count; op->next++) {
            step->instruction = &plan->instructions[op->next];
            if (op->tick < step->instruction->delay) {
                op->more = true;
                continue;
            }
            step->chunk = op->tick - step->instruction->delay;
            if (step->chunk && step->chunk * plan->chunk >= length_of(op, step->instruction))
                continue;
            if (!run_step(step))
                return false;
            op->more |= (step->chunk + 1) * plan->chunk < length_of(op, step->instruction);
        }
        if (!op->more)
            return run_out_backlogs(step);
        op->tick++;
        op->next = 0;
        op->more = false;
        if (step->engine->quota <= 0)
            return false;
    }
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
        TAILQ_REMOVE(&group->collectives, op, link);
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
    TAILQ_INSERT_TAIL(&group->collectives, op, link);
    if (!group->busy)
        TAILQ_INSERT_TAIL(&engine->busy, group, in_busy);
    group->busy = true;
    if (op->plan->scratch) {
        op->buffers[SCRATCH] = (struct buffer){allocate_bulk(op->plan->scratch), op->plan->scratch, .owns_data = true};
        if (!op->buffers[SCRATCH].data)
            group_fail(engine, group, (struct failure){FAULT_NO_MEMORY, -1, op->number});
    }
}

static bool has_whole_frame(struct engine *engine, struct group *group, int peer)
{
    struct channel *channel = channel_to(engine, peer, COLLECTIVES);
    bool complete = channel->shared || channel->end - channel->start >= channel->head.described + channel->head.length;
    return group->members[peer].first || (channel->has_head && channel->head.group == group->id && complete);
}

void collective_needs(struct engine *engine, struct op *op, bool *needed)
{
    const struct plan *plan = op->plan;
    if (op->next == plan->instruction_count) {
        for (size_t i = 0; i < plan->instruction_count; i++)
            if (is_in_backlog(engine, op, &plan->instructions[i]))
                needed[plan->instructions[i].operands->peer] = true;
        return;
    }
    const struct instruction *instruction = &plan->instructions[op->next];
    for (size_t i = 0; i < instruction->operand_count; i++) {
        int peer = instruction->operands[i].peer;
        if (peer != LOCAL && (instruction->kind != FOLD || !has_whole_frame(engine, op->group, peer)))
            needed[peer] = true;
    }
}
