/* A schedule as a timeline in the terminal, folded into bands of the terminal's width. */
#include "schedule_view.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Beyond this many bands the scale shrinks, and labels give way to single letters. */
enum { MOST_BANDS = 6, TICK_COLUMNS = 12, MOST_STAGES_LISTED = 8 };

/* Of xterm's 256, for F, B, I and W in their two shades. */
static const unsigned char COLOURS[4][2] = {{153, 75}, {157, 77}, {223, 215}, {225, 177}};

typedef struct glyph {
    char letter;
    unsigned char colour; /* 0 for none */
} glyph;

typedef struct canvas {
    const lks_view *view;
    int margin, slot; /* columns for the rank's name, and for one label */
    int64_t band, columns;
    double scale;  /* columns a unit of time */
    glyph *glyphs; /* [rank, column] */
} canvas;

static int64_t column_at(const canvas *picture, double time)
{
    const double share = time / lks_timeline_makespan(picture->view->timeline);
    return llround(share * (double)picture->columns);
}

/* `joint` follows the label if another part of the same action comes next. */
static void paint_leaf(const canvas *picture, glyph *to, int64_t room, const lks_action *leaf,
                       const char *joint)
{
    const bool shade = lks_view_shade(picture->view, leaf);
    char label[16];
    if (snprintf(label, sizeof label, "%c%d%s", (shade ? "fbiw" : "FBIW")[leaf->kind],
                 leaf->microbatch, joint) > room)
        label[1] = '\0';
    const char *rest = label;
    for (int64_t i = 0; i < room; i++)
        to[i] = (glyph){(char)(*rest ? *rest++ : ' '), COLOURS[leaf->kind][shade]};
}

static void paint_rank(const canvas *picture, int32_t rank)
{
    glyph *row = picture->glyphs + rank * picture->columns;
    for (int64_t i = 0; i < picture->columns; i++)
        row[i] = (glyph){'.', 0};
    for (lks_bar bar = {.view = picture->view, .rank = rank}; lks_bar_next(&bar);) {
        int64_t column = column_at(picture, bar.time.start);
        const int64_t end = column_at(picture, bar.time.end);
        for (uint32_t i = 0; i < bar.leaf_count; i++) {
            const bool last = i + 1 == bar.leaf_count;
            const int64_t share = (end - column) / (bar.leaf_count - i);
            const int64_t room = last || share < picture->slot ? share : picture->slot;
            paint_leaf(picture, row + column, room, &bar.leaves[i], last ? "" : "+");
            column += room;
        }
    }
}

static void set_colour(const lks_view *view, unsigned char colour)
{
    if (view->colour && colour)
        (void)printf("\033[38;5;16;48;5;%dm", colour);
    else if (view->colour)
        (void)fputs("\033[0m", stdout);
}

static void print_axis(const canvas *picture, int64_t first, int64_t end)
{
    const double step = lks_view_tick(TICK_COLUMNS / picture->scale);
    int64_t column = first - picture->margin + (int64_t)strlen("time");
    (void)fputs("\ntime", stdout);
    for (int i = 0; column_at(picture, i * step) < end; i++) {
        const int64_t at = column_at(picture, i * step);
        if (at >= first && at + snprintf(NULL, 0, "%g", i * step) <= first + picture->band)
            column += printf("%*s%g", (int)(at - column), "", i * step);
    }
}

static void print_band(const canvas *picture, int64_t first)
{
    const int64_t end =
        first + picture->band < picture->columns ? first + picture->band : picture->columns;
    print_axis(picture, first, end);
    for (int32_t rank = 0; rank < picture->view->ranks; rank++) {
        const glyph *row = picture->glyphs + rank * picture->columns;
        unsigned char colour = 0;
        (void)printf("\nrank %-*d", picture->margin - (int)strlen("rank "), rank);
        for (int64_t i = first; i < end; i++) {
            if (row[i].colour != colour)
                set_colour(picture->view, row[i].colour);
            colour = row[i].colour;
            (void)putchar(row[i].letter);
        }
        set_colour(picture->view, 0);
    }
    (void)putchar('\n');
}

static void print_legend(const lks_view *view)
{
    static const char *const meanings[] = {"forward", "backward", "input gradient",
                                           "weight gradient"};
    (void)putchar('\n');
    for (int kind = 0; kind < 4; kind++) {
        set_colour(view, COLOURS[kind][0]);
        (void)putchar("FBIW"[kind]);
        set_colour(view, 0);
        (void)printf(" %s  ", meanings[kind]);
    }
    (void)puts("+ overlap  . idle");
    (void)puts(lks_schedule_stages(view->schedule) > view->ranks
                   ? "Numbers are microbatches. A rank's stages alternate upper and lower case."
                   : "Numbers are microbatches.");
}

static void print_ranks(const lks_view *view)
{
    (void)puts("\nrank  peak activations  stages");
    for (int32_t rank = 0; rank < view->ranks; rank++) {
        (void)printf("%4d  %16d ", rank, lks_timeline_peak_activations(view->timeline, rank));
        for (int32_t stage = 0; stage < lks_schedule_stages(view->schedule); stage++) {
            if (lks_schedule_stage_rank(view->schedule, stage) != rank)
                continue;
            if (view->local[stage] == MOST_STAGES_LISTED) {
                (void)fputs(" ...", stdout);
                break;
            }
            (void)printf(" %d", stage);
        }
        (void)putchar('\n');
    }
}

static canvas lay_out(const lks_view *view)
{
    canvas picture = {.view = view};
    picture.margin = snprintf(NULL, 0, "rank %d  ", view->ranks - 1);
    picture.slot = snprintf(NULL, 0, "F%d ", lks_schedule_microbatches(view->schedule) - 1);
    const double makespan = lks_timeline_makespan(view->timeline);
    const double wanted = round(makespan / lks_view_shortest(view) * picture.slot);
    picture.band = (view->width - picture.margin) / picture.slot * picture.slot;
    picture.columns = (int64_t)fmin(wanted, (double)(MOST_BANDS * picture.band));
    picture.scale = (double)picture.columns / makespan;
    return picture;
}

/* SCH-30 */
bool lks_view_text(const lks_view *view)
{
    canvas picture = lay_out(view);
    picture.glyphs = calloc((size_t)(view->ranks * picture.columns), sizeof *picture.glyphs);
    if (!picture.glyphs)
        return false;
    for (int32_t rank = 0; rank < view->ranks; rank++)
        paint_rank(&picture, rank);
    (void)printf("%s: ", view->title);
    lks_view_print_setting(view);
    (void)putchar('\n');
    for (int64_t first = 0; first < picture.columns; first += picture.band)
        print_band(&picture, first);
    free(picture.glyphs);
    print_legend(view);
    print_ranks(view);
    (void)putchar('\n');
    lks_view_print_result(view);
    (void)putchar('\n');
    return true;
}
