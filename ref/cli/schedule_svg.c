/* A schedule as an SVG picture that stands alone, with its own background and no style sheet. */
#include "schedule_view.h"

#include <math.h>
#include <stdio.h>

/* In pixels. */
enum {
    LEFT = 68,
    RIGHT = 56,
    TOP = 66,
    BOTTOM = 66,
    ROW = 34,
    ROW_GAP = 4,
    DIGIT = 7, /* the width of one in a label */
    NARROWEST = 760,
    WIDEST = 8000,
    TICK = 70 /* the least distance between two */
};

/* For F, B, I and W in their two shades: the light ones take dark labels, the dark ones white. */
static const char *const FILLS[4][2] = {
    {"#a9cdf2", "#2b6cb8"}, {"#a8dfb9", "#237a4b"}, {"#fbd38d", "#b45f06"}, {"#dcc3f0", "#7a4bab"}};

#define INK "#1f2933"
#define FAINT_INK "#616e7c"

typedef struct frame {
    const lks_view *view;
    double makespan, width; /* of the timeline, without the margins */
    int bottom;             /* of its last row */
} frame;

static double x_at(const frame *picture, double time)
{
    return LEFT + time / picture->makespan * picture->width;
}

static void print_escaped(const char *text)
{
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            (void)printf("&#%d;", *text);
        else
            (void)putchar(*text);
    }
}

static int digits(int32_t number)
{
    return snprintf(NULL, 0, "%d", number);
}

/* The parts of an overlap lie above each other, for the whole of its time. */
static void draw_bar(const frame *picture, const lks_bar *bar)
{
    const double x = x_at(picture, bar->time.start), width = x_at(picture, bar->time.end) - x;
    const double height = (double)ROW / bar->leaf_count;
    char cell[LKS_ACTION_TEXT_BYTES];
    lks_action_text(bar->action, cell, sizeof cell);
    (void)printf("<g><title>%s: %.10g to %.10g</title>", cell, bar->time.start, bar->time.end);
    for (uint32_t i = 0; i < bar->leaf_count; i++) {
        const lks_action *leaf = &bar->leaves[i];
        const bool shade = lks_view_shade(picture->view, leaf);
        const double y = TOP + bar->rank * (ROW + ROW_GAP) + i * height;
        (void)printf("<rect x=\"%.2f\" y=\"%.5g\" width=\"%.2f\" height=\"%.4g\" fill=\"%s\"%s/>",
                     x, y, width, height, FILLS[leaf->kind][shade],
                     width >= DIGIT ? " stroke=\"#fff\"" : "");
        if (width >= DIGIT * digits(leaf->microbatch) && bar->leaf_count <= 3)
            (void)printf("<text x=\"%.2f\" y=\"%.1f\"%s>%d</text>", x + width / 2,
                         y + height / 2 + 4, shade ? " fill=\"#fff\"" : "", leaf->microbatch);
    }
    (void)puts("</g>");
}

static void draw_rank(const frame *picture, int32_t rank)
{
    const int y = TOP + rank * (ROW + ROW_GAP), baseline = y + ROW / 2 + 4;
    (void)printf("<text x=\"%d\" y=\"%d\" text-anchor=\"end\">rank %d</text>\n"
                 "<rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"%d\" fill=\"#eef0f3\"/>\n"
                 "<text x=\"%.0f\" y=\"%d\">%d</text>\n",
                 LEFT - 8, baseline, rank, LEFT, y, picture->width, ROW,
                 LEFT + picture->width + RIGHT / 2.0, baseline,
                 lks_timeline_peak_activations(picture->view->timeline, rank));
    for (lks_bar bar = {.view = picture->view, .rank = rank}; lks_bar_next(&bar);)
        draw_bar(picture, &bar);
}

static void draw_axis(const frame *picture)
{
    const double step = lks_view_tick(TICK / picture->width * picture->makespan);
    for (int i = 0; i * step <= picture->makespan; i++) {
        const double x = x_at(picture, i * step);
        (void)printf("<path d=\"M%.2f %dv5\" stroke=\"" FAINT_INK "\"/>"
                     "<text x=\"%.2f\" y=\"%d\" fill=\"" FAINT_INK "\">%g</text>\n",
                     x, picture->bottom + 2, x, picture->bottom + 20, i * step);
    }
}

static void draw_legend(const frame *picture)
{
    static const struct {
        const char *meaning;
        int x;
    } entries[] = {
        {"forward", 0}, {"backward", 92}, {"input gradient", 196}, {"weight gradient", 326}};
    const bool shades = lks_schedule_stages(picture->view->schedule) > picture->view->ranks;
    const int y = picture->bottom + 38;
    (void)puts("<g text-anchor=\"start\">");
    for (int kind = 0; kind < 4; kind++) {
        const int x = LEFT + entries[kind].x;
        for (int half = 0; half < 2; half++)
            (void)printf("<rect x=\"%d\" y=\"%d\" width=\"12\" height=\"12\" fill=\"%s\"/>",
                         x + 12 * half, y, FILLS[kind][half && shades]);
        (void)printf("<text x=\"%d\" y=\"%d\">%s</text>\n", x + 30, y + 10, entries[kind].meaning);
    }
    (void)printf("</g>\n<text x=\"%.0f\" y=\"%d\" text-anchor=\"end\" fill=\"" FAINT_INK
                 "\">numbers: microbatches%s; stacked: overlap</text>\n",
                 LEFT + picture->width + RIGHT - 14, y + 10, shades ? "; shades: stages" : "");
}

static void draw_heading(const frame *picture)
{
    (void)printf("<text x=\"%d\" y=\"28\" text-anchor=\"start\" font-size=\"16\">"
                 "<tspan font-weight=\"bold\">",
                 LEFT);
    print_escaped(picture->view->title);
    (void)fputs("</tspan>: ", stdout);
    lks_view_print_result(picture->view);
    (void)printf(
        "</text>\n<g fill=\"" FAINT_INK "\"><text x=\"%d\" y=\"50\" text-anchor=\"start\">", LEFT);
    lks_view_print_setting(picture->view);
    (void)printf("</text>\n<text x=\"%.0f\" y=\"%d\" text-anchor=\"end\">peak activations</text>"
                 "</g>\n",
                 LEFT + picture->width + RIGHT - 14, TOP - 8);
}

/* SCH-30 */
bool lks_view_svg(const lks_view *view)
{
    const int slot = DIGIT * (digits(lks_schedule_microbatches(view->schedule) - 1) + 1);
    frame picture = {view, lks_timeline_makespan(view->timeline), 0,
                     TOP + view->ranks * (ROW + ROW_GAP) - ROW_GAP};
    picture.width =
        fmax(NARROWEST, fmin(round(picture.makespan / lks_view_shortest(view) * slot), WIDEST));
    const int width = LEFT + (int)picture.width + RIGHT, height = picture.bottom + BOTTOM;
    (void)printf("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                 "viewBox=\"0 0 %d %d\" font-family=\"Helvetica, Arial, sans-serif\" "
                 "font-size=\"11\" text-anchor=\"middle\" fill=\"" INK "\">\n"
                 "<rect width=\"%d\" height=\"%d\" rx=\"6\" fill=\"#fff\"/>\n",
                 width, height, width, height, width, height);
    draw_heading(&picture);
    for (int32_t rank = 0; rank < view->ranks; rank++)
        draw_rank(&picture, rank);
    draw_axis(&picture);
    draw_legend(&picture);
    (void)puts("</svg>");
    return true;
}
