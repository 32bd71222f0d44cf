/* Sets of lks_feature bits, by name (PORT-48). */
#ifndef LKS_CONFORM_FEATURE_NAMES_H
#define LKS_CONFORM_FEATURE_NAMES_H

#include "fields.h"

/* The names of those that this version knows, joined by ", ", or "none". */
lks_error lks_features_text(uint64_t features);
/* A new list of those names. */
json_t *lks_features_json(uint64_t features);
/* Reads the object's list `features`, which may be absent. An unknown name is a fault. */
uint64_t lks_features_read(lks_fault *fault, const json_t *object);

#endif
