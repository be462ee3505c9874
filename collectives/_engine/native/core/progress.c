/* Moves the operations along, and sleeps until they can move. Any thread may do that, under the engine's lock. */
#include "engine.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "../clock.h"

#define LOOK_INTERVAL (20 * MILLISECOND)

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

/* The thread in poll() chose its events, and found its operations unfinished, before our changes. */
static void kick_poller(struct engine *engine)
{
    if (engine->polling && engine->polled_at != engine->moves) {
        engine->polled_at = engine->moves;
        eventfd_write(engine->kick, 1);
    }
}

void engine_unlock(struct engine *engine)
{
    kick_poller(engine);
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
    kick_poller(engine);
    pthread_cond_timedwait(condition, &engine->lock, &(struct timespec){deadline / SECOND, deadline % SECOND});
}

/* Moving */

void engine_flush_backlogs(struct engine *engine)
{
    engine->backlogs = false;
    for (int i = 0; i < engine->size * STREAMS; i++) {
        if (!channel_at(engine, i)->backlog)
            continue;
        if (channel_flush(channel_at(engine, i)))
            engine->moves++;
        else
            engine->backlogs = true;
    }
}

void engine_advance(struct engine *engine)
{
    if (engine->backlogs)
        engine_flush_backlogs(engine);
    if (engine->transfers) {
        sends_advance(engine);
        receives_advance(engine);
    }
    collectives_advance(engine);
}

static bool may_have_frames(const struct channel *channel)
{
    return channel->shared || channel->readable || channel->has_head || channel->start < channel->end;
}

static void sweep(struct engine *engine, bool dig)
{
    for (int peer = 0; peer < engine->size; peer++) {
        if (may_have_frames(channel_to(engine, peer, MESSAGES)))
            messages_sweep(engine, peer);
        if (may_have_frames(channel_to(engine, peer, COLLECTIVES)))
            collectives_sweep(engine, peer, dig);
    }
}

/* Finds which sockets have news, and sleeps for up to `timeout` if none has. False if a signal came. */
static bool poll_channels(struct engine *engine, int64_t timeout)
{
    int count = engine->size * STREAMS;
    struct pollfd *polled = engine->polled;
    for (int i = 0; i < count; i++) {
        short events = channel_events(channel_at(engine, i));
        polled[i] = (struct pollfd){.fd = events ? channel_at(engine, i)->socket : -1, .events = events};
    }
    polled[count] = (struct pollfd){.fd = engine->kick, .events = POLLIN};

    if (timeout) {
        engine->polling = true;
        engine->polled_at = engine->moves;
        pthread_mutex_unlock(&engine->lock);
    }
    int ready = ppoll(polled, count + 1, &(struct timespec){timeout / SECOND, timeout % SECOND}, NULL);
    if (timeout) {
        engine_lock(engine);
        engine->polling = false;
        pthread_cond_broadcast(&engine->turn);
    }

    for (int i = 0; ready > 0 && i < count && !engine->stopped; i++)
        if (polled[i].revents)
            channel_notice(channel_at(engine, i), polled[i].revents);
    if (ready > 0 && polled[count].revents)
        eventfd_read(engine->kick, &(eventfd_t){0});
    return ready >= 0;
}

void engine_look_around(struct engine *engine, bool dig)
{
    if (!engine->polling)
        poll_channels(engine, 0);
    else /* the doorbells are for the sleeper to answer */
        for (int i = 0; i < engine->size * STREAMS; i++)
            channel_at(engine, i)->readable = true;
    sweep(engine, dig);
    engine_advance(engine);
}

void engine_visit(struct engine *engine)
{
    engine->visits++;
    engine_advance(engine);
    /* A rank that only sends, or is never kept waiting, must still learn that a peer has died or given up. */
    int64_t roughly_now = time_on(CLOCK_MONOTONIC_COARSE);
    if (roughly_now >= engine->next_look) {
        engine->next_look = roughly_now + LOOK_INTERVAL;
        engine_look_around(engine, engine->unfinished > 1);
    }
}

/* Sleeping */

static void set_asleep(struct engine *engine, bool asleep)
{
    for (int i = 0; i < engine->size * STREAMS; i++)
        channel_set_asleep(channel_at(engine, i), asleep);
    crowd_announce(engine, asleep ? NO_CORE : sched_getcpu());
}

bool engine_doze(struct engine *engine, int64_t deadline)
{
    uint64_t moves = engine->moves;
    if (engine->polling) {
        sweep(engine, true);
        if (moves == engine->moves)
            engine_await(engine, &engine->turn, deadline);
        return true;
    }
    /* Peers ring only for what they write after they see our flags, so look once more after setting them. */
    sweep(engine, true);
    set_asleep(engine, true);
    sweep(engine, true);
    engine_advance(engine);
    int64_t timeout = deadline - now();
    bool undisturbed = moves != engine->moves || timeout <= 0 || poll_channels(engine, timeout);
    set_asleep(engine, false);
    return undisturbed;
}
