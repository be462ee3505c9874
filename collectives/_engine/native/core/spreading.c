/* Where ranks outnumber cores, every call lasts as long as the fullest core takes. Linux is slow to move processes that
 * only ever yield, and may leave three on one core and one on another for seconds. So ranks even that out themselves.
 * Nothing is pinned: the kernel stays free to move them on. */
#include "engine.h"

#include <sched.h>

#include "../clock.h"

#define MOVE_INTERVAL (2 * MILLISECOND)

/* Counts the neighbours that are awake on each core. False if a higher rank shares ours: only one may leave it. */
static bool count_neighbours(const struct segment *segment, int core, uint16_t *counts)
{
    for (int place = 0; place < segment->count; place++) {
        const struct neighbour *neighbour = &segment->neighbours[place];
        int its_core = place == segment->place || neighbour_has_left(neighbour) ? NO_CORE : neighbour_core(neighbour);
        if (its_core == core && place > segment->place)
            return false;
        if (its_core >= 0 && its_core < CPU_SETSIZE)
            counts[its_core]++;
    }
    return true;
}

static int emptiest(const cpu_set_t *allowed, const uint16_t *counts, int core)
{
    int best = core;
    for (int other = 0; other < CPU_SETSIZE; other++)
        if (counts[other] < counts[best] && CPU_ISSET(other, allowed))
            best = other;
    return best;
}

static void move_to(int core, const cpu_set_t *allowed)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(core, &only);
    if (!sched_setaffinity(0, sizeof only, &only))
        sched_setaffinity(0, sizeof *allowed, allowed);
}

void announce_core(struct engine *engine, int core)
{
    if (engine->segment && core != engine->scheduling.core)
        segment_set_core(engine->segment, core);
    engine->scheduling.core = core;
}

void spread_over_cores(struct engine *engine, int64_t time, bool core_is_shared)
{
    int core = sched_getcpu();
    announce_core(engine, core);
    if (!core_is_shared || !engine->segment || time < engine->scheduling.next_move || core < 0 || core >= CPU_SETSIZE)
        return;
    engine->scheduling.next_move = time + MOVE_INTERVAL;
    uint16_t counts[CPU_SETSIZE] = {0};
    cpu_set_t allowed;
    if (!count_neighbours(engine->segment, core, counts) || sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    int target = emptiest(&allowed, counts, core);
    if (target != core) {
        announce_core(engine, target);
        move_to(target, &allowed);
    }
}
