/* The generator of the conformance cases. It describes each case, has the reference run it, and
 * writes the description with the digest. It judges nothing, and the runner never sees it. */
#ifndef LKS_GENERATOR_H
#define LKS_GENERATOR_H

#include "sizes.h"
#include "trial.h"

#include <stdio.h>

typedef struct generator {
    const char *folder;
    lks_target reference;
    json_t *sections;
    const char *section;
    FILE *file;
    json_t *seen; /* the section's names and descriptions, as keys */
    /* The section's lines as the folder had them, by name. NULL if every digest is computed. */
    json_t *stored;
    size_t count;
    bool alone; /* the section's cases touch gigabytes; begin_section clears it */
} generator;

enum { EXACT = 1, FAST = 2, ANY = 4, QUICK = 8, ENGINE = 16 };

/* Ends the program unless the condition holds. */
void require(bool condition, const char *what, const char *why);

/* Sections run in the order in which they are begun. */
void begin_section(generator *g, const char *section);
/* Takes the description. `rules` are parted by spaces, the main one first. `format` gives the name
 * within the section. The seed comes from the name, so adding a case changes no other. A repeated
 * description is dropped. */
void add_case(generator *g, json_t *description, unsigned flags, const char *rules,
              const char *format, ...) LKS_PRINTF(5);

/* JSON with ' for ", after printf's formatting. */
json_t *parse(const char *format, ...) LKS_PRINTF(1);
/* Sets the keys of such an object in `object`. */
void extend(json_t *object, const char *format, ...) LKS_PRINTF(2);
/* The same, into the objects within it too. */
void merge(json_t *object, const char *text);
/* Appends such a value to the list that `object` has under `key`. */
void append(json_t *object, const char *key, const char *format, ...) LKS_PRINTF(3);
/* The text in small letters, until the next call. */
const char *lowered(const char *text);

void make_port_cases(generator *g);
void make_communication_cases(generator *g);
void make_workload_cases(generator *g);
void make_kernel_cases(generator *g);
void make_move_cases(generator *g);
/* For convert, add and multiply, in the section that is open. */
void add_strided_cases(generator *g, const char *op);
void make_feature_cases(generator *g);
/* For the operation after which the open section is named. */
void add_expert_cases(generator *g);
void make_gigabyte_cases(generator *g);
/* The sizes and values of real models, for the operation after which the open section is named. */
void add_real_cases(generator *g);
void make_training_cases(generator *g);
void make_family_cases(generator *g);
void make_long_training_cases(generator *g);
void make_real_training_cases(generator *g);
void make_overlap_cases(generator *g);
void make_layout_cases(generator *g);
void make_schedule_cases(generator *g);

#endif
