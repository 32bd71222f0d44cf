/* What `lockstep conform` prints: for a terminal, or as JSON lines (CNF-22). */
#ifndef LKS_CLI_CONFORM_VIEW_H
#define LKS_CLI_CONFORM_VIEW_H

#include <lockstep/conform.h>

/* Zeroed but for `json`, it is ready. */
typedef struct lks_conform_view {
    bool json;
    bool progress_shown;
    double progress_part;
    const char *section; /* of the last case that was shown in full */
    const char *message; /* and what it said */
    size_t in_section;
} lks_conform_view;

/* For lks_conform_options.detailed_progress, with a view as its context. */
void lks_conform_show_result(void *context, const lks_case_result *result,
                             const lks_case_details *details, size_t done, size_t total);
void lks_conform_show_summary(lks_conform_view *view, const lks_report *report);
void lks_conform_show_list(const lks_conform_view *view, const lks_report *report);

#endif
