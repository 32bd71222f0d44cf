#include "plan_picture.h"

#include "memory_plan.h"
#include "report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 960, LEFT = 84, PLOT_WIDTH = 852, TOP = 72, HEADING = 30, BOTTOM = 36 };

static const struct {
    const char *name, *colour;
} kinds[LKS_KIND_COUNT] = {{"weights", "#0072b2"},     {"gradients", "#d55e00"},
                           {"optimizer", "#009e73"},   {"gathered", "#56b4e9"},
                           {"activations", "#e69f00"}, {"buffers", "#aaaaaa"}};

const char *lks_kind_name(int kind)
{
    return kinds[kind].name;
}

/* All panels share one scale, from 0 to `ceiling` bytes. */
typedef struct panel {
    FILE *out;
    int base, height;
    double ceiling, tick;
} panel;

static double height_of(const panel *plot, double bytes)
{
    return plot->base - plot->height * bytes / plot->ceiling;
}

/* The kinds from the first to `last`, stacked. */
static double stacked(const lks_memory_sample *sample, int last)
{
    double bytes = 0;
    for (int kind = 0; kind <= last; kind++)
        bytes += (double)sample->by_kind[kind];
    return bytes;
}

/* A column shows the fullest of its samples, so that no peak falls between two pixels. */
static const lks_memory_sample *fullest(const lks_memory_sample *samples, size_t first, size_t end)
{
    const lks_memory_sample *best = &samples[first];
    for (size_t i = first; i < end; i++) {
        if (stacked(&samples[i], LKS_KIND_COUNT - 1) > stacked(best, LKS_KIND_COUNT - 1))
            best = &samples[i];
    }
    return best;
}

static void draw_areas(const panel *plot, const lks_memory_sample *samples, size_t count)
{
    const size_t columns = count < PLOT_WIDTH ? count : PLOT_WIDTH;
    for (int kind = LKS_KIND_COUNT - 1; kind >= 0; kind--) {
        (void)fprintf(plot->out, "<path fill=\"%s\" d=\"M%d %d", kinds[kind].colour, LEFT,
                      plot->base);
        double drawn = plot->base;
        for (size_t i = 0; i < columns; i++) {
            const double y = height_of(
                plot,
                stacked(fullest(samples, i * count / columns, (i + 1) * count / columns), kind));
            if (fabs(y - drawn) >= 0.1) {
                (void)fprintf(plot->out, "H%.1fV%.1f",
                              LEFT + PLOT_WIDTH * (double)i / (double)columns, y);
                drawn = y;
            }
        }
        (void)fprintf(plot->out, "H%dV%dZ\"/>\n", LEFT + PLOT_WIDTH, plot->base);
    }
    const lks_memory_sample *peak = fullest(samples, 0, count);
    (void)fprintf(plot->out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"/>\n",
                  LEFT + PLOT_WIDTH * ((double)(peak - samples) + 0.5) / (double)count,
                  height_of(plot, stacked(peak, LKS_KIND_COUNT - 1)));
}

/* Commands that change nothing, such as the optimizer's thousands, would crowd out the rest. */
static void draw_changes(const panel *plot, const lks_memory_sample *samples, size_t count)
{
    lks_memory_sample *changes = malloc(count * sizeof *changes);
    size_t kept = 0;
    for (size_t i = 0; changes && i < count; i++) {
        if (i == 0 || memcmp(&samples[i], &samples[i - 1], sizeof *samples) != 0)
            changes[kept++] = samples[i];
    }
    draw_areas(plot, changes ? changes : samples, changes ? kept : count);
    free(changes);
}

static void draw_level(const panel *plot, double bytes, const char *style)
{
    (void)fprintf(plot->out, "<path %s d=\"M%d %.1fh%d\"/>\n", style, LEFT, height_of(plot, bytes),
                  PLOT_WIDTH);
}

static void write_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            (void)fprintf(out, "&#%d;", *text);
        else
            (void)fputc(*text, out);
    }
}

static void draw_panel(const lks_setup *setup, const panel *plot, int32_t rank)
{
    const lks_usage *usage = lks_plan_usage(setup->plan, rank);
    (void)fprintf(
        plot->out,
        "<text x=\"%d\" y=\"%d\"><tspan font-weight=\"bold\">rank %d</tspan>: peak %s at ", LEFT,
        plot->base - plot->height - 7, rank, lks_size_format(usage->peak_bytes).text);
    write_escaped(plot->out, usage->peak_place);
    (void)fputs("</text>\n", plot->out);
    for (int i = 0; i * plot->tick <= plot->ceiling; i++) {
        draw_level(plot, i * plot->tick, "stroke=\"#dddddd\"");
        (void)fprintf(plot->out, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
                      LEFT - 6, height_of(plot, i * plot->tick) + 4,
                      lks_size_format((uint64_t)(i * plot->tick)).text);
    }
    size_t count = 0;
    const lks_memory_sample *samples = lks_plan_timeline(setup->plan, rank, &count);
    if (count > 0)
        draw_changes(plot, samples, count);
    const double limit = (double)setup->options.device_memory;
    if (limit > 0 && limit <= plot->ceiling) {
        draw_level(plot, limit, "stroke=\"#b00020\" stroke-width=\"1.5\" stroke-dasharray=\"6 4\"");
        (void)fprintf(
            plot->out,
            "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\" fill=\"#b00020\">limit %s</text>\n",
            LEFT + PLOT_WIDTH, height_of(plot, limit) - 4,
            lks_size_format(setup->options.device_memory).text);
    }
}

void lks_plan_draw(const lks_setup *setup, FILE *out)
{
    const int32_t ranks = lks_job_ranks(setup->job), panels = lks_schedule_ranks(setup->schedule);
    const double peak =
        (double)lks_plan_usage(setup->plan, lks_memory_heaviest_rank(setup->plan, 0, ranks))
            ->peak_bytes;
    const double limit = (double)setup->options.device_memory;
    panel plot = {.out = out, .height = panels > 2 ? 130 : 280};
    /* A limit far above the peak would flatten the picture, and is left out. */
    plot.ceiling = 1.05 * (limit > peak && limit < 3 * peak ? limit : peak);
    plot.tick = exp2(ceil(log2(plot.ceiling / 6)));
    const int height = TOP + panels * (HEADING + plot.height) + BOTTOM;
    (void)fprintf(out,
                  "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                  "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"12\" "
                  "fill=\"#222222\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
                  "<text x=\"%d\" y=\"28\" font-size=\"16\" font-weight=\"bold\">Planned device "
                  "memory over one step</text>\n",
                  WIDTH, height, WIDTH, height, LEFT);
    for (int kind = 0; kind < LKS_KIND_COUNT; kind++)
        (void)fprintf(out,
                      "<rect x=\"%d\" y=\"44\" width=\"14\" height=\"14\" fill=\"%s\"/>"
                      "<text x=\"%d\" y=\"56\">%s</text>\n",
                      LEFT + 110 * kind, kinds[kind].colour, LEFT + 110 * kind + 20,
                      kinds[kind].name);
    const int32_t alike = ranks / panels;
    for (int32_t i = 0; i < panels; i++) {
        plot.base = TOP + (i + 1) * (HEADING + plot.height);
        draw_panel(setup, &plot, lks_memory_heaviest_rank(setup->plan, i * alike, (i + 1) * alike));
    }
    (void)fprintf(out,
                  "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">the step, in the order "
                  "of issue; not to the scale of time</text>\n</svg>\n",
                  LEFT + PLOT_WIDTH / 2, height - 14);
}
