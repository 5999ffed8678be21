// Times commands on a GPU, in nanoseconds of the device's own clock.
#ifndef STAIR_RUNTIME_STOPWATCH_H
#define STAIR_RUNTIME_STOPWATCH_H

#include "runtime/replay.h"

enum { STOPWATCH_LAPS = 8 };

// All calls lie between device_enter and device_leave. Close it after a failure to open too.
struct stopwatch {
    const struct stair_model *model;
    CUstream stream;
    CUevent events[STOPWATCH_LAPS + 1];
    // The commands being timed: once, and repeated for long enough to hide the cost of launching a graph.
    struct replay once, repeated;
    int64_t repeats, rough_time;
};

stair_status stopwatch_open(struct stopwatch *stopwatch, const struct stair_model *model);
void stopwatch_close(struct stopwatch *stopwatch);

// Makes these commands, of which there is at least one, the subject of the calls below. It runs them.
stair_status stopwatch_load(struct stopwatch *stopwatch, const struct commands *commands);
// Keeps the GPU busy until its clocks have left their idle rates.
stair_status stopwatch_warm_up(struct stopwatch *stopwatch);
// The median time that the commands take when they follow one another inside a graph.
stair_status stopwatch_time_repeated(struct stopwatch *stopwatch, int64_t *time);
// The times of `count` launches of the commands' graph, in rising order.
stair_status stopwatch_time_launches(struct stopwatch *stopwatch, int count, int64_t *times);

#endif
