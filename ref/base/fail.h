/* Failing with a message, and passing a failure on. */
#ifndef LKS_BASE_FAIL_H
#define LKS_BASE_FAIL_H

#include <lockstep/port.h>
#include <stdarg.h>

#define LKS_PRINTF(place) __attribute__((format(printf, place, (place) + 1)))

/* Returns the call's status from the enclosing function, unless it is LKS_OK. */
#define LKS_TRY(call)                                                                              \
    do {                                                                                           \
        const lks_status tried = (call);                                                           \
        if (tried != LKS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Sets the message and has the value `status`. A macro, so that analysers see that value. */
#define lks_fail(error, status, ...) (lks_error_set(error, __VA_ARGS__), (lks_status)(status))
#define lks_fail_memory(error) lks_fail(error, LKS_NO_MEMORY, "out of host memory")

void lks_error_set(lks_error *error, const char *format, ...) LKS_PRINTF(2);
void lks_error_set_list(lks_error *error, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
/* Puts "<text>: " before the message. */
void lks_error_prefix(lks_error *error, const char *format, ...) LKS_PRINTF(2);
void lks_error_append(lks_error *error, const char *format, ...) LKS_PRINTF(2);
/* Sets "<text>: <what errno says>". */
void lks_error_errno(lks_error *error, const char *format, ...) LKS_PRINTF(2);

void lks_log_write(const lks_log *log, lks_log_level level, const char *format, ...) LKS_PRINTF(3);

/* The first failure of a long run of calls that are not checked one by one. */
typedef struct lks_fault {
    lks_status status;
    lks_error error;
} lks_fault;

void lks_fault_set(lks_fault *fault, lks_status status, const char *format, ...) LKS_PRINTF(3);
/* Returns the fault's status, and copies its message if there is one. */
lks_status lks_fault_report(const lks_fault *fault, lks_error *error);

#endif
