/* Kernel cases of the arithmetic operations: each at its boundary sizes, on each kind of value. */
#include "catalogue.h"
#include "generator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Which of the operands that may be bf16 are: none, all, every other one, or those written. */
typedef enum storage { F32, BF16, EVEN_BF16, ODD_BF16, ROUNDED } storage;

typedef struct choice {
    const char *values; /* the recipe of every float input that the aim leaves open */
    storage types;
    bool ragged, variant, shifted;
    const aim *aimed;
} choice;

static int extent_of(extents e, char letter)
{
    static const char letters[] = "RTABC1KQSN";
    const int values[] = {e.rows,        e.positions,
                          e.a,           e.b,
                          e.c,           1,
                          e.a * e.c,     e.a * e.b * e.c,
                          2 * e.a * e.b, e.rows * e.positions * e.a};
    return values[strchr(letters, letter) - letters];
}

static void apply_aim(json_t *operand, const char *inputs)
{
    const char *name = lks_field_text(operand, "name", "");
    for (; *inputs; inputs += strcspn(inputs, " "), inputs += strspn(inputs, " ")) {
        if (strncmp(inputs, name, strlen(name)) != 0 || inputs[strlen(name)] != ':')
            continue;
        const char *recipe = inputs + strlen(name) + 1, *rest = recipe + strcspn(recipe, "@* ");
        extend(operand, "{'values':'%.*s'}", (int)(rest - recipe), recipe);
        if (*rest == '@')
            extend(operand, "{'axis':%ld}", strtol(rest + 1, NULL, 10));
        if (*rest == '*')
            extend(operand, "{'scale':'0x1p%ld'}", strtol(rest + 1, NULL, 10));
    }
}

/* `text` is one operand of an operation's list; `floats` counts those that may be bf16. */
static json_t *make_operand(const char *text, extents e, choice c, int *floats)
{
    const char *access = text + strcspn(text, "<>+");
    const char kind = access[1];
    json_t *operand = parse("{'name':'%.*s'}", (int)(access - text), text);
    if (kind == 'o' && c.variant) {
        extend(operand, "{'type':'absent'}");
        return operand;
    }
    const bool bf16 =
        strchr("fo", kind) && (c.types == BF16 || (c.types == ROUNDED && *access == '>') ||
                               (int)c.types == EVEN_BF16 + (*floats)++ % 2);
    extend(operand, "{'access':'%s','type':'%s'}",
           *access == '<'   ? "read"
           : *access == '>' ? "write"
                            : "accumulate",
           kind == 'g'           ? "gradient"
           : kind == 't'         ? "total"
           : strchr("sil", kind) ? "i32"
           : bf16                ? "bf16"
                                 : "f32");
    for (const char *axis = access + 2; *axis && *axis != ' '; axis++)
        append(operand, "shape", "%d", extent_of(e, *axis));
    if (*access == '>' || kind == 't')
        return operand;
    if (kind == 'i' || kind == 'l')
        extend(operand, "{'values':'%s','bound':%d}", kind == 'i' ? "ids" : "labels",
               kind == 'i' ? e.b : e.a);
    else if (kind == 's' || strcmp(c.values, "ordinary") != 0)
        extend(operand, "{'values':'%s'}", kind == 's' ? "zeros" : c.values);
    if (kind == 'p')
        extend(operand, "{'positive':true}");
    apply_aim(operand, c.aimed ? c.aimed->inputs : "");
    return operand;
}

static json_t *describe(const operation *op, extents e, choice c)
{
    json_t *description = parse("{'kind':'kernel','op':'%s'}", op->name);
    char scalars[128], scale[32];
    (void)snprintf(scale, sizeof scale, "%.9g", 1 / sqrt(e.c ? e.c : 1));
    const char *format = c.variant && op->variant ? op->variant : op->scalars;
    const char *hole = strstr(format, "%s");
    (void)snprintf(scalars, sizeof scalars, "%.*s%s%s", hole ? (int)(hole - format) : 0, format,
                   hole ? scale : "", hole ? hole + 2 : format);
    extend(description, "%s", scalars);
    if (strstr(op->name, "attention"))
        extend(description, "{'whole':[%d]}", e.c);
    if (c.aimed && c.aimed->fields)
        extend(description, "%s", c.aimed->fields);
    const int lengths[] = {e.positions - (e.positions + 2) / 3, e.positions, e.positions > 0, 0};
    for (int row = 0; c.ragged && op->takes_lengths && row < e.rows; row++)
        append(description, "lengths", "%d", lengths[(row == 2 && e.positions % 2 ? 3 : row) % 4]);
    if (c.shifted)
        extend(description, "{'shift':1}");
    json_t *operands = json_array();
    int floats = 0;
    for (const char *text = op->operands; *text;
         text += strcspn(text, " "), text += strspn(text, " ")) {
        json_t *operand = make_operand(text, e, c, &floats);
        if (strcmp(lks_field_text(operand, "type", ""), "bf16") == 0)
            extend(description, "{'dtype':'bf16'}");
        json_array_append_new(operands, operand);
    }
    json_object_set_new(description, "operands", operands);
    return description;
}

static void add_kernel(generator *g, const operation *op, extents e, choice c, unsigned flags)
{
    static const char *const storages[] = {"f32", "bf16", "even_bf16", "odd_bf16", "to_bf16"};
    json_t *description = describe(op, e, c);
    const bool bf16 = json_object_get(description, "dtype"),
               ragged = json_object_get(description, "lengths");
    const bool moderate = strstr("ordinary sparse", c.values);
    const bool fast = c.aimed ? c.aimed->fast : moderate;
    char rules[160], size[64];
    (void)snprintf(
        rules, sizeof rules, "%s %s %s %s %s %s %s %s", op->rules, c.aimed ? c.aimed->rules : "",
        moderate ? "" : "NUM-1", strstr("special wild", c.values) ? "NUM-2" : "",
        bf16 ? "NUM-18" : "", ragged ? "NUM-19" : "",
        e.positions > LKS_BLOCK_POSITIONS && strstr(op->operands, "+g") && !c.aimed ? "NUM-20" : "",
        c.shifted                   ? "NUM-46"
        : e.rows * e.positions == 0 ? "NUM-17"
                                    : "");
    int used = snprintf(size, sizeof size, "%dx%d", e.rows, e.positions);
    const int widths[] = {e.a, e.b, e.c};
    const char *const axes[] = {"AKN", "BQ", "CK"};
    for (size_t i = 0; i < 3; i++) {
        if (strpbrk(op->operands, axes[i]))
            used += snprintf(size + used, sizeof size - (size_t)used, "x%d", widths[i]);
    }
    add_case(g, description, flags | EXACT | (fast ? FAST : 0), rules, "%s-%s-%s%s%s%s", size,
             storages[bf16 ? c.types : F32], c.aimed ? c.aimed->name : c.values,
             ragged ? "-ragged" : "", c.variant && op->variant ? "-variant" : "",
             c.shifted ? "-shifted" : "");
}

static void add_size(generator *g, const operation *op, extents e, int turn)
{
    static const char *const hard[] = {"ties", "tiny", "special", "cancelling", "sparse", "wild"};
    const unsigned quick = turn == 0 ? QUICK : 0;
    const bool mixes = strstr(op->operands, "<f") != NULL;
    add_kernel(g, op, e, (choice){"ordinary", F32, .ragged = turn % 2 == 0}, quick);
    add_kernel(g, op, e, (choice){"ordinary", BF16, .ragged = turn % 2 == 1}, quick);
    if (e.rows * e.positions == 0 || (e.a == 0 && strpbrk(op->operands, "AN")))
        return;
    add_kernel(g, op, e,
               (choice){"ordinary",
                        !mixes     ? F32
                        : turn % 2 ? ODD_BF16
                                   : EVEN_BF16,
                        true, true, true},
               quick);
    add_kernel(g, op, e, (choice){"ordinary", F32, turn % 2 == 1, turn % 3 != 0, turn % 2 == 0}, 0);
    for (int i = 0; i < (int)LKS_COUNT(hard); i++) {
        const int pick = turn + i;
        const choice c = {hard[i], turn > 0 && pick % 3 == 0 ? BF16 : F32, pick % 2 == 1,
                          pick % 4 == 1};
        if (i < 3 || pick % 2 == 0)
            add_kernel(g, op, e, c, i < 3 ? quick : 0);
    }
    for (int i = 0; op->aims[i].name; i++) {
        const storage types = strstr(op->aims[i].rules, "NUM-3") ? ROUNDED
                              : turn % 4 == 3                    ? BF16
                                                                 : F32;
        if (turn == 0 || i < 2 || (turn + i) % 3 == 0)
            add_kernel(g, op, e, (choice){"ordinary", types, .aimed = &op->aims[i]}, quick);
    }
}

void make_kernel_cases(generator *g)
{
    for (size_t i = 0; operation_at(i); i++) {
        const operation *op = operation_at(i);
        char section[64];
        (void)snprintf(section, sizeof section, "numerics/%s", op->name);
        begin_section(g, section);
        for (int turn = 0; op->sizes[turn].rows >= 0; turn++)
            add_size(g, op, op->sizes[turn], turn);
        if (strcmp(op->name, "add") == 0 || strcmp(op->name, "multiply") == 0)
            add_strided_cases(g, op->name);
        for (int turn = 0; op->large[turn].rows >= 0; turn++) {
            const extents e = op->large[turn];
            add_kernel(g, op, e, (choice){"ordinary", F32, true}, e.positions == 1025 ? QUICK : 0);
            add_kernel(g, op, e, (choice){"ordinary", BF16, turn % 2 == 1}, 0);
            add_kernel(g, op, e, (choice){"cancelling", F32}, 0);
        }
        add_real_cases(g);
    }
}
