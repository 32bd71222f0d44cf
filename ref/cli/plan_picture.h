/* A plan as an SVG: device memory over the step, by kind, with a panel for each pipeline rank. */
#ifndef LKS_CLI_PLAN_PICTURE_H
#define LKS_CLI_PLAN_PICTURE_H

#include "setup.h"

/* "weights", as in the JSON. */
const char *lks_kind_name(int kind);
void lks_plan_draw(const lks_setup *setup, FILE *out);

#endif
