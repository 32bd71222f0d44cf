#include "catalogue.h"

#include "sizes.h"

/* clang-format off */
#define END {-1}

/* Sizes lie on both sides of vector widths, warps and the usual tiles. */
static const extents flat[] = {
    {2, 3, 37}, {1, 1, 0}, {0, 3, 5}, {1, 1, 1}, {1, 1, 2}, {1, 1, 3}, {1, 1, 7}, {1, 1, 8},
    {1, 1, 9}, {1, 1, 15}, {1, 1, 16}, {1, 1, 17}, {1, 1, 31}, {1, 1, 33}, {1, 1, 64}, {1, 5, 51},
    {2, 2, 64}, {1, 1, 257}, {3, 11, 31}, END};
static const extents flat_large[] = {{1, 1, 4099}, {2, 33, 1000}, END};

static const extents rows[] = {
    {3, 5, 37}, {0, 3, 5}, {2, 0, 5}, {1, 1, 1}, {4, 9, 1}, {2, 3, 2}, {2, 7, 3}, {1, 8, 7},
    {1, 4, 8}, {2, 2, 9}, {1, 17, 16}, {4, 2, 31}, {1, 33, 32}, {1, 3, 33}, {2, 3, 63}, {1, 2, 64},
    {1, 5, 65}, {1, 2, 129}, {1, 3, 256}, {2, 1, 257}, END};
static const extents rows_large[] = {{1, 2, 1025}, {1, 3, 4096}, {2, 130, 72}, END};

/* Beyond one block of positions. */
static const extents blocks[] = {
    {1, 1023, 3, 2}, {1, 1024, 2, 3}, {2, 1025, 3, 2}, {3, 2050, 2, 2}, {2, 130, 70, 129},
    {1, 64, 128, 64}, END};

/* A is the width that is read, and B the other: outputs, or the vocabulary. */
static const extents products[] = {
    {3, 5, 19, 11}, {0, 3, 5, 4}, {2, 0, 5, 4}, {2, 3, 0, 4}, {1, 1, 1, 1}, {2, 3, 1, 5},
    {4, 3, 5, 1}, {1, 2, 2, 2}, {2, 7, 3, 3}, {1, 8, 8, 8}, {1, 9, 7, 9}, {2, 4, 9, 7},
    {1, 16, 16, 16}, {1, 17, 15, 17}, {1, 15, 17, 15}, {1, 1, 33, 31}, {4, 2, 31, 33},
    {1, 33, 32, 4}, {1, 3, 65, 6}, {1, 3, 6, 65}, {2, 65, 4, 5}, {1, 2, 129, 3}, {1, 2, 3, 257},
    {1, 1, 513, 2}, END};
static const extents products_large[] = {
    {2, 65, 70, 129}, {1, 64, 128, 64}, {1, 2, 4100, 3}, {1, 2, 3, 4100}, END};

static const extents totals[] = {
    {3, 37}, {0, 3}, {2, 0}, {1, 1}, {1, 2}, {1, 3}, {4, 1}, {2, 7}, {1, 31}, {4, 32}, {1, 33},
    {2, 65}, {1, 255}, {3, 257}, END};
static const extents totals_large[] = {{2, 1025}, {5, 4099}, END};

/* A heads of C elements; in attention, B query heads share each of them. */
static const extents turns[] = {
    {2, 5, 3, 1, 6}, {0, 3, 1, 1, 2}, {2, 0, 1, 1, 2}, {1, 1, 1, 1, 2}, {3, 4, 5, 1, 2},
    {2, 3, 1, 1, 4}, {1, 7, 2, 1, 8}, {2, 2, 3, 1, 14}, {1, 9, 2, 1, 16}, {1, 2, 1, 1, 18},
    {2, 3, 2, 1, 32}, {1, 33, 1, 1, 10}, {1, 3, 2, 1, 64}, {1, 2, 1, 1, 66}, {2, 2, 1, 1, 128}, END};
static const extents turns_large[] = {{2, 130, 4, 1, 64}, {1, 1030, 1, 1, 4}, END};
static const extents heads[] = {
    {3, 6, 2, 2, 8}, {0, 3, 1, 1, 4}, {2, 0, 1, 1, 4}, {1, 1, 1, 1, 1}, {1, 2, 1, 1, 2},
    {4, 3, 1, 1, 3}, {2, 5, 1, 3, 4}, {1, 4, 3, 1, 5}, {2, 7, 1, 1, 16}, {1, 8, 2, 3, 2},
    {1, 9, 1, 1, 17}, {1, 15, 1, 2, 8}, {2, 16, 1, 1, 4}, {1, 17, 1, 1, 32}, {1, 31, 1, 1, 6},
    {2, 33, 1, 1, 4}, {1, 5, 1, 2, 64}, {1, 3, 1, 1, 80}, {1, 3, 1, 1, 128}, END};
static const extents heads_large[] = {
    {1, 64, 1, 1, 64}, {2, 65, 2, 2, 16}, {1, 129, 1, 1, 32}, {2, 67, 1, 1, 128}, {1, 260, 1, 1, 2},
    END};

#define UNLIMITED "{'whole':[9223372036854775807,-1]}"
/* Contributions that round to few units, that pass the limit, and that wrap the gradient. */
#define WEIGHT_GRADIENT_AIMS                                                                       \
    {"units", "dy:whole*-50 x:whole*-1 gradient:zeros", "NUM-6 NUM-20"},                           \
    {"limit", "", "NUM-20", false, "{'whole':[422212465065984,-1]}"},                              \
    {"wrapping", "dy:ordinary*10 gradient:bits", "NUM-20"},                                        \
    {"status_kept", "status:bits", "PORT-14", true}

static const operation operations[] = {
    {"add", "NUM-23", "a<fRTA b<fRTA y>fRTA", false, flat, flat_large, "{}", NULL,
     {{"halfway", "a:halfway b:zeros", "NUM-3", true}}},
    {"multiply", "NUM-23", "a<fRTA b<fRTA y>fRTA", false, flat, flat_large, "{}", NULL,
     {{"whole", "a:whole*-6 b:whole*-6", "NUM-3", true}}},
    {"embedding", "NUM-26", "ids<iRT1 weight<fBA y>fRTA status+s1", true, products, products_large,
     "{}", NULL,
     {{"bad_ids", "ids:bad_ids", "PORT-14", true}, {"halfway", "weight:halfway", "NUM-3", true},
      {"status_kept", "status:bits", "PORT-14", true}}},
    {"embedding_grad_weight", "NUM-27", "dy<fRTA ids<iRT1 gradient+gBA status+s1", true, products,
     blocks, UNLIMITED, "{'whole':[9223372036854775807,0]}",
     {{"opposed", "dy:opposed@1 ids:zeros", "NUM-5"}, {"bad_ids", "ids:bad_ids", "PORT-14", true},
      WEIGHT_GRADIENT_AIMS}},
    {"linear", "NUM-28", "x<fRTA weight<fBA bias<oB y>fRTB", false, products, products_large, "{}",
     "{}",
     {{"opposed", "x:opposed@2 weight:mirrored@1", "NUM-5"},
      {"tipping", "x:tipping@2 weight:tipping@1 bias:zeros", "NUM-5"}}},
    {"linear_grad_input", "NUM-29", "dy<fRTA weight<fAB dx>fRTB", false, products, products_large,
     "{}", NULL,
     {{"opposed", "dy:opposed@2 weight:mirrored@0", "NUM-5"},
      {"tipping", "dy:tipping@2 weight:tipping@0", "NUM-5"}}},
    {"linear_grad_weight", "NUM-30", "dy<fRTB x<fRTA gradient+gBA status+s1", true, products, blocks,
     UNLIMITED, NULL,
     {{"opposed", "dy:opposed@1 x:mirrored@1", "NUM-5"},
      {"tipping", "dy:tipping@1 x:tipping@1", "NUM-5"}, WEIGHT_GRADIENT_AIMS}},
    {"linear_grad_bias", "NUM-31", "dy<fRTA gradient+gA status+s1", true, rows, blocks, UNLIMITED,
     NULL, {{"opposed", "dy:opposed@1", "NUM-5"}, WEIGHT_GRADIENT_AIMS}},
    {"rmsnorm", "NUM-32", "x<fRTA weight<fA y>fRTA rstd>FRT1", false, rows, rows_large,
     "{'real':[1e-5]}", "{'real':[0.25]}",
     {{"tipping", "x:tipping@2", "NUM-5"}, {"small", "x:ordinary*-9", "", true},
      {"zeros", "x:zeros", "", true}}},
    {"rmsnorm_grad_input", "NUM-33", "dy<fRTA x<fRTA rstd<pRT1 weight<fA dx>fRTA", false, rows,
     rows_large, "{}", NULL, {{"opposed", "dy:opposed@2 x:mirrored@2 weight:mirrored@0", "NUM-5"}}},
    {"rmsnorm_grad_weight", "NUM-34", "dy<fRTA x<fRTA rstd<pRT1 gradient+gA status+s1", true, rows,
     blocks, UNLIMITED, NULL,
     {{"opposed", "dy:opposed@1 x:mirrored@1 rstd:mirrored@1", "NUM-5"}, WEIGHT_GRADIENT_AIMS}},
    {"rotary", "NUM-35", "x<fRTK table<FTC y>fRTK", false, turns, turns_large, "{'whole':[0]}",
     "{'whole':[1]}", {{"back", "", "", true, "{'whole':[1]}"}}},
    {"attention", "NUM-36", "q<fRTQ k<fRTK v<fRTK o>fRTQ stats>FRTS", true, heads, heads_large,
     "{'real':[%s]}", "{'real':[0.3]}",
     {{"opposed_scores", "q:opposed@2 k:mirrored@2", "NUM-5"},
      {"opposed_values", "k:mirrored@1 v:opposed@1", "NUM-5"},
      {"spread", "q:ordinary*5", "NUM-8 NUM-4"}, {"uniform", "q:zeros", "NUM-4", true}}},
    {"attention_grad", "NUM-37",
     "do<fRTQ q<fRTQ k<fRTK v<fRTK o<fRTQ stats<FRTS dq>fRTQ dk>fRTK dv>fRTK", true, heads,
     heads_large, "{'real':[%s]}", "{'real':[0.3]}",
     {{"opposed_values", "do:opposed@2 v:mirrored@2", "NUM-5"},
      {"opposed_heads", "do:opposed@2 q:zeros", "NUM-5"}, {"spread", "q:ordinary*5", "NUM-8"}}},
    {"swiglu", "NUM-38", "gate<fRTA up<fRTA y>fRTA", false, flat, flat_large, "{}", NULL,
     {{"spread", "gate:spread", "NUM-8"}, {"wide", "gate:ordinary*3", "NUM-8"}}},
    {"swiglu_grad", "NUM-39", "dy<fRTA gate<fRTA up<fRTA dgate>fRTA dup>fRTA", false, flat,
     flat_large, "{}", NULL,
     {{"spread", "gate:spread", "NUM-8"}, {"wide", "gate:ordinary*3", "NUM-8"}}},
    {"cross_entropy", "NUM-40", "logits<fRTA labels<lRT1 losses>FRT1 dlogits>oRTA status+s1", true,
     rows, rows_large, "{'real':[0.7]}", "{'real':[0.7]}",
     {{"spread", "logits:spread", "NUM-8 NUM-9 NUM-4"}, {"lopsided", "logits:lopsided@2", "NUM-5"},
      {"bad_labels", "labels:bad_ids", "PORT-14", true},
      {"status_kept", "status:bits", "PORT-14", true},
      {"overflowing", "logits:ordinary*6", "NUM-45", true}}},
    {"sum", "NUM-41 NUM-7", "x<FRT1 total+t", true, totals, totals_large, "{}", NULL,
     {{"opposed", "x:opposed@1", "NUM-5"}}},
    {"sum_squares", "NUM-42 NUM-7", "gradient<gN total+t", false, flat, flat_large, "{}", NULL,
     {{"bits", "gradient:bits", "NUM-6"}}},
    {"adamw", "NUM-43", "gradient<gN weight+FN first_moment+FN second_moment+pN", false, flat,
     flat_large, "{'real':[0.8,0.999,0.1,0.95,0.05,0.03,0.31,1e-8]}",
     "{'real':[1,1,0.1,0.999,0.001,0.5,0.9,0.01]}",
     {{"bits", "gradient:bits", "NUM-6"},
      {"first_step", "first_moment:zeros second_moment:zeros", "", true},
      {"near_epsilon", "gradient:ordinary*-26 first_moment:zeros second_moment:zeros", "", true}}},
};
/* clang-format on */

const operation *operation_at(size_t index)
{
    return index < LKS_COUNT(operations) ? &operations[index] : NULL;
}
