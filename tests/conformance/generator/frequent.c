/* An operation that a device has seen often: a port may count its launches, tune or record a shape
 * that keeps coming, or run out of room for the plans of all its sizes (CNF-61, CNF-38). */
#include "sized.h"

#include <string.h>

/* clang-format off */
static const variant often = {"often", .fields = "{'times':1100}", .rules = "CNF-61"};
static const variant very_often = {"very_often", NULL, "{'times':66000}", "CNF-61", FAST};
static const variant many_sizes = {"many_sizes", NULL, "{'reuse':'copy','sizes':1100}", "CNF-38", FAST};

/* By the operation's axes: whole tiles, as a tuned kernel wants them, and a long narrow launch. The
 * positions of a router's sorted lines cannot change alone. */
static const struct {
    const char *axes, *tiles, *narrow;
} sizes[] = {
    {"RTW", "1x4x4096", "1x1101x64"},              {"RTWV", "1x16x576x19", "1x1101x32x19"},
    {"RTKN", "1x128x128x128", "1x1101x16x16"},     {"RTN", "1x32x896", "1x1101x32"},
    {"RTHD", "1x8x8x128", "1x1101x1x32"},          {"RTHDV", "1x8x8x128x8", "1x1101x1x32x8"},
    {"RTGHD", "1x128x1x1x64", "1x1101x1x1x2"},     {"RTGHDL", "1x128x1x1x64x48", "1x1101x1x1x8x8"},
    {"RTV", "1x1x32000", "1x1101x32"},             {"MSECKN", "64x1x2x1x128x128", "1101x1x2x2x16x16"},
    {"RTEKL", "1x32x128x8x0"}, {"RTKW", "1x4x2x2048"}, {"N", "291"}};
/* clang-format on */

void add_frequent(generator *g, const char *small)
{
    const lks_op op = section_op(g);
    add_sized(g, (sized){op, small, BF16, RAGGED, &very_often});
    for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
        if (strcmp(sizes[i].axes, axes_of(op)) != 0)
            continue;
        add_sized(g, (sized){op, sizes[i].tiles, BF16, ALL_LIVE, &often});
        if (sizes[i].narrow)
            add_sized(g, (sized){op, sizes[i].narrow, BF16, ALL_LIVE, &many_sizes});
    }
}
