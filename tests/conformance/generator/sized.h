/* Kernel cases that start from a launch of a given size, with values as training has them. */
#ifndef LKS_GENERATOR_SIZED_H
#define LKS_GENERATOR_SIZED_H

#include "generator.h"

/* The type of the operands that may be bf16. Those of any type may also be the last three: a
 * conversion reads I64 or WIDENED, which is bf16, into float32. */
enum { F32 = 1, BF16 = 2, BOTH_TYPES = F32 | BF16, I64 = 4, U8 = 8, WIDENED = 16 };

/* The row lengths: none; of every sort; a few positions each; short rows before long ones, and
 * ends within a tile, at its edge and blocks before the row's; about one tile each; an empty row
 * before a whole one; or those that are listed, in turn. */
typedef enum liveness { ALL_LIVE, RAGGED, SHORT, UNEVEN, BEGUN, EMPTY_FIRST, LISTED } liveness;

/* What a case changes in the description of its launch. */
typedef struct variant {
    const char *name;
    /* JSON with keys for some operands, or under "*" for all float inputs. Giving `values` drops
     * the rest of the old recipe, and a null drops its key. */
    const char *operands;
    const char *fields; /* JSON for the case itself */
    const char *rules;
    unsigned profiles;  /* 0 for both */
    bool other_options; /* optional operands are there if usually absent, and the reverse */
} variant;

/* Beside the flags of add_case: a size too dear to give a fused operation as well, or to give exact
 * numerics as well. */
enum { NOT_FUSED = 1 << 10, ONLY_FAST = 1 << 11 };

typedef struct sized {
    lks_op op; /* 0 for that of the open section */
    /* Extents parted by "x", in the order that `axes_of` gives. */
    const char *size;
    unsigned types; /* a case for each */
    liveness lengths;
    const variant *changed; /* or NULL */
    unsigned flags;
    int64_t listed[3];
    char patched; /* the letter of an axis along which its float inputs are a patchwork */
} sized;

/* Adds the cases if their operation is that of the open section, or is the main part of
 * that fused operation and has the same axes. */
void add_sized(generator *g, sized row);
/* Adds them whatever the section. */
void add_sized_anywhere(generator *g, sized row);
void add_sized_rows(generator *g, const sized *rows, size_t count);
/* add_sized, with the parts on top of `base`. Their names follow its name, and one has operands. */
void add_sized_parts(generator *g, sized row, variant base, const variant *const *parts,
                     size_t count);

/* The operation after which the open section is named. */
lks_op section_op(const generator *g);

/* The letters of operations.h, and G key heads, H heads to each, D their size and L a window, or
 * runs to spare. An operation that takes any shape gets the size as its shape. */
const char *axes_of(lks_op op);
int64_t extent_of(const sized *row, char letter);

/* The size of the operation in the quick suite. */
const char *real_size(lks_op op);
/* One that is worth a plan, or a kernel of its own. */
const char *planned_size(lks_op op);

/* The kinds of training's values that suit the operation, in turn, and then NULL. */
const variant *training_values_of(lks_op op, int64_t index);

/* clang-format off */
/* The change to an operand that must not repeat. */
#define WHOLE "{'period':null}"
/* A sum whose first and last terms are large, and cancel. Each argument opens a factor's change. */
#define OPPOSED(first, second) {"opposed", "{" first "'values':'opposed'}," second "'values':'mirrored'}}", NULL, "NUM-5 CNF-68", EXACT}
/* clang-format on */

/* Whole numbers, whose sums are exact: one term too few or too many shows at any depth. */
extern const variant counted;
/* A bias; the embedding's padding id; a model that predicts its labels; and a first key that takes
 * nearly all of each query's weight. */
extern const variant with_bias, padded, confident, sink;
/* An operation's other form, where it has one. */
extern const variant others, backwards, normalised;
/* It must repeat its bits. */
extern const variant twice;
/* For exact numerics. The last two are the least telling. */
enum { HARD_VALUES = 6 };
extern const variant hard_values[HARD_VALUES];

/* Each adds to the open section. */
void add_swept_sizes(generator *g);
void add_joint_sizes(generator *g);
void add_model_sizes(generator *g);
void add_training_values(generator *g);
void add_real_scalars(generator *g);
void add_shortcut_cases(generator *g);
void add_patchwork_cases(generator *g);
/* Gives a row's description its patches, and a core that is long enough for them. */
void patch(json_t *description, const sized *row);
void add_memory_cases(generator *g);
/* Two parts of that, at a given size. */
void add_placed_and_reused(generator *g, const char *size);
void add_queues(generator *g, const char *size);
void add_frequent(generator *g, const char *small);
void add_widened_cases(generator *g);
void add_crossed_cases(generator *g);
void add_drawn_cases(generator *g);
void add_large_views(generator *g);
void add_huge_views(generator *g); /* to numerics/gigabytes */

#endif
