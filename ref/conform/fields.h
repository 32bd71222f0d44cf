/* Reading a case's JSON. Each call gives `otherwise` for an absent key, and keeps the first fault,
 * so that a run of them needs one check. */
#ifndef LKS_CONFORM_FIELDS_H
#define LKS_CONFORM_FIELDS_H

#include "documents.h"

/* The most elements of all a case's inputs, of all its outputs, and of its model (DAT-12). */
#define LKS_CASE_MOST_ELEMENTS ((int64_t)1 << 26)

/* A whole number from 0 to `most`. */
int64_t lks_field_count(lks_fault *fault, const json_t *object, const char *key, int64_t most,
                        int64_t otherwise);
/* A number, or a string as C spells one: "nan", "-inf", "0x1.8p-133". */
double lks_field_number(const json_t *value, double otherwise);
double lks_field_real(const json_t *object, const char *key, double otherwise);
const char *lks_field_text(const json_t *object, const char *key, const char *otherwise);
bool lks_field_flag(const json_t *object, const char *key);
/* The value's place among `choices`, which are joined by "|". The first is the default. */
int lks_field_choice(lks_fault *fault, const json_t *object, const char *key, const char *choices);
/* A list of at most `room` whole numbers from 0 to LKS_CASE_MOST_ELEMENTS. Returns its length. */
uint32_t lks_field_counts(lks_fault *fault, const json_t *list, int64_t *numbers, uint32_t room);
/* Whether the list holds that string. */
bool lks_field_lists(const json_t *list, const char *text);
/* "f32" by default. */
lks_type lks_field_type(lks_fault *fault, const json_t *object, const char *key);

#endif
