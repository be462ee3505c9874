/* Moves the operations along, and sleeps until they can move. Any thread may do that, under the engine's lock. */
#include "engine.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "../clock.h"

#define POLL_INTERVAL (20 * MILLISECOND)
#define PROBE_INTERVAL (40 * MILLISECOND)
enum { EVENTS_AT_ONCE = 64, PROBES_AT_ONCE = 8 };

/* The lock */

bool engine_try_lock(struct engine *engine)
{
    return !pthread_mutex_trylock(&engine->lock);
}

void engine_lock(struct engine *engine)
{
    if (engine_try_lock(engine))
        return;
    engine->contenders++;
    pthread_mutex_lock(&engine->lock);
    engine->contenders--;
}

static void tell_neighbours(struct engine *engine)
{
    if (engine->segment)
        rings_announce(engine->segment);
}

/* Before the lock is let go. The thread that sleeps found its operations unfinished before our changes. */
static void tell_of_changes(struct engine *engine)
{
    tell_neighbours(engine);
    if (engine->polling && engine->polled_at != engine->moves) {
        engine->polled_at = engine->moves;
        eventfd_write(engine->kick, 1);
    }
}

void engine_unlock(struct engine *engine)
{
    tell_of_changes(engine);
    pthread_mutex_unlock(&engine->lock);
}

void engine_yield(struct engine *engine)
{
    engine_unlock(engine);
    sched_yield();
    engine_lock(engine);
}

void engine_await(struct engine *engine, pthread_cond_t *condition, int64_t deadline)
{
    tell_of_changes(engine);
    pthread_cond_timedwait(condition, &engine->lock, &(struct timespec){deadline / SECOND, deadline % SECOND});
}

/* News */

/* A socket is reported only when something changes, so its channel stays pending until a read has found it empty. */
bool engine_watch(struct engine *engine, int descriptor, int index)
{
    struct epoll_event event = {index < 0 ? EPOLLIN : EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.fd = index}};
    return !epoll_ctl(engine->events, EPOLL_CTL_ADD, descriptor, &event);
}

static void note_event(struct engine *engine, struct epoll_event event, bool slept)
{
    int index = event.data.fd;
    if (index >= 0 && event.events & ~EPOLLOUT) {
        channel_at(engine, index)->readable = true;
        bitset_add(&engine->pending, index);
    }
    if (index >= 0 && engine->polling)
        eventfd_write(engine->kick, 1); /* we have taken the sleeper's event */
    else if (index == KICK && slept)
        eventfd_read(engine->kick, &(eventfd_t){0});
    else if (index == DOORBELL && slept)
        segment_silence_doorbell(engine->segment);
}

/* Finds which sockets have news, and sleeps for up to `timeout` if none has. False if a signal came. */
static bool poll_events(struct engine *engine, int64_t timeout)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    if (timeout) {
        engine->polling = true;
        engine->polled_at = engine->moves;
        pthread_mutex_unlock(&engine->lock);
    }
    int count = epoll_wait(engine->events, events, EVENTS_AT_ONCE,
                           smaller((timeout + MILLISECOND - 1) / MILLISECOND, INT32_MAX));
    if (timeout) {
        engine_lock(engine);
        engine->polling = false;
        pthread_cond_broadcast(&engine->turn);
    }
    for (int i = 0; i < count && !engine->stopped; i++)
        note_event(engine, events[i], timeout > 0);
    return count >= 0 && (count < EVENTS_AT_ONCE || engine->stopped || poll_events(engine, 0));
}

static void collect_from_neighbours(struct engine *engine)
{
    if (engine->segment)
        segment_collect_news(engine->segment, &engine->pending, (engine->size * STREAMS + 63) / 64);
    /* A neighbour may have written anything there. */
    for (int index; (index = bitset_next(&engine->pending, engine->size * STREAMS)) >= 0;)
        bitset_remove(&engine->pending, index);
}

void engine_collect_news(struct engine *engine)
{
    if (engine->has_sockets && !engine->stopped)
        poll_events(engine, 0);
    collect_from_neighbours(engine);
}

/* Moving */

void engine_flush_backlogs(struct engine *engine)
{
    FOR_EACH_IN (index, &engine->backlogged) {
        struct channel *channel = channel_at(engine, index);
        uint64_t flushed = channel->flushed;
        bool empty = channel_flush(channel);
        if (empty)
            bitset_remove(&engine->backlogged, index);
        engine->moves += empty || flushed != channel->flushed;
    }
}

void engine_advance(struct engine *engine)
{
    engine_flush_backlogs(engine);
    if (engine->transfers) {
        sends_advance(engine);
        receives_advance(engine);
    }
    collectives_advance(engine);
    tell_neighbours(engine);
}

static void advance_thoroughly(struct engine *engine)
{
    engine->thorough = true;
    engine_advance(engine);
    engine->thorough = false;
}

static void sweep(struct engine *engine, bool may_queue)
{
    FOR_EACH_IN (index, &engine->pending) {
        struct channel *channel = channel_at(engine, index);
        if (channel->shared && !channel->hung_up && neighbour_has_left(channel->neighbour))
            channel_hang_up(channel);
        if (index % STREAMS == MESSAGES)
            messages_sweep(engine, index / STREAMS);
        else
            collectives_sweep(engine, index / STREAMS, may_queue);
        /* The end of a channel has to be swept too. */
        bool ended = channel->ended;
        if (!channel_may_have_frames(channel) && ended == channel->ended)
            bitset_remove(&engine->pending, index);
    }
}

void engine_poll_all(struct engine *engine, bool may_queue)
{
    engine_collect_news(engine);
    sweep(engine, may_queue);
    advance_thoroughly(engine);
}

void engine_visit(struct engine *engine)
{
    engine->visits++;
    engine_advance(engine);
    /* A rank that only sends, or is never kept waiting, must still learn that a peer has died or revoked a group. */
    int64_t roughly_now = time_on(CLOCK_MONOTONIC_COARSE);
    if (roughly_now >= engine->next_poll) {
        engine->next_poll = roughly_now + POLL_INTERVAL;
        engine_poll_all(engine, engine->unfinished > 1);
    }
}

/* Sleeping */

/* Nothing in shared memory tells of a neighbour that was killed. The coordinator does, but it may be gone itself. */
static void probe_neighbours(struct engine *engine)
{
    bool *needed = calloc(engine->size, sizeof *needed);
    if (!needed)
        return;
    struct group *group;
    TAILQ_FOREACH (group, &engine->busy, in_busy)
        if (!TAILQ_EMPTY(&group->collectives))
            op_needs(engine, TAILQ_FIRST(&group->collectives), needed);
    for (int turn = 0, probes = 0; turn < engine->size && probes < PROBES_AT_ONCE; turn++) {
        int peer = engine->probed = (engine->probed + 1) % engine->size;
        const struct channel *channel = channel_to(engine, peer, MESSAGES);
        bool awaited = needed[peer] || receives_await(engine, peer) || engine->peers[peer].incoming ||
                       !TAILQ_EMPTY(&engine->peers[peer].sends) || channel->backlog ||
                       channel_to(engine, peer, COLLECTIVES)->backlog;
        if (!awaited || !channel->shared || channel->hung_up)
            continue;
        probes++;
        if (neighbour_is_gone(engine->segment, channel->neighbour))
            engine_lose(engine, peer);
    }
    free(needed);
}

static void set_asleep(struct engine *engine, bool asleep)
{
    if (engine->segment)
        segment_set_asleep(engine->segment, asleep);
    announce_core(engine, asleep ? NO_CORE : sched_getcpu());
}

bool engine_sleep(struct engine *engine, int64_t deadline)
{
    uint64_t moves = engine->moves;
    if (engine->polling) {
        collect_from_neighbours(engine);
        sweep(engine, true);
        if (moves == engine->moves)
            engine_await(engine, &engine->turn, deadline);
        return true;
    }
    int64_t time = now();
    if (engine->segment && time >= engine->next_probe) {
        engine->next_probe = time + PROBE_INTERVAL;
        probe_neighbours(engine);
    }
    /* Neighbours wake us only for what they write after they see that we sleep, so look once more after saying so. */
    set_asleep(engine, true);
    engine_poll_all(engine, true);
    int64_t timeout = deadline - now();
    bool undisturbed = moves != engine->moves || timeout <= 0 || poll_events(engine, timeout);
    set_asleep(engine, false);
    return undisturbed;
}
