/* The ways in which `lockstep schedule` shows a simulated schedule, on standard output. */
#ifndef LKS_CLI_SCHEDULE_VIEW_H
#define LKS_CLI_SCHEDULE_VIEW_H

#include <lockstep/simulate.h>

typedef struct lks_view {
    const char *title; /* valid UTF-8 with no control characters, but not escaped */
    const lks_schedule *schedule;
    const lks_timeline *timeline;
    lks_costs costs;
    int32_t ranks;
    const int32_t *local; /* for each stage, its place among its rank's */
    int64_t width;        /* of the terminal */
    bool colour;
} lks_view;

/* Goes through one rank's compute actions. Start it as {.view = view, .rank = rank}. */
typedef struct lks_bar {
    const lks_view *view;
    int32_t rank;
    size_t next;
    const lks_action *action;
    const lks_action *leaves; /* the action's parts, or itself */
    uint32_t leaf_count;
    lks_interval time;
} lks_bar;

bool lks_bar_next(lks_bar *bar);

/* Whether a leaf is drawn in its kind's second shade: a rank's stages alternate. */
static inline bool lks_view_shade(const lks_view *view, const lks_action *leaf)
{
    return view->local[leaf->stage] % 2 == 1;
}

/* The shortest action that takes any time, which sets a picture's scale. */
double lks_view_shortest(const lks_view *view);
/* The time between two ticks of an axis: 1, 2 or 5 times a power of ten, and at least `least`. */
double lks_view_tick(double least);
/* "4 ranks, 8 stages, 8 microbatches; costs F 1, I 1, W 1, transfer 0" */
void lks_view_print_setting(const lks_view *view);
/* "makespan 54, bubble 11.1%" */
void lks_view_print_result(const lks_view *view);

/* Each returns false if memory ran out. */
bool lks_view_text(const lks_view *view);
bool lks_view_svg(const lks_view *view);
bool lks_view_trace(const lks_view *view);
bool lks_view_json(const lks_view *view);

#endif
