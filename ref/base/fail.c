#include "fail.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

void lks_error_set_list(lks_error *error, const char *format, va_list arguments)
{
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
}

void lks_error_set(lks_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(error, format, arguments);
    va_end(arguments);
}

void lks_error_append(lks_error *error, const char *format, ...)
{
    const size_t used = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
}

void lks_error_prefix(lks_error *error, const char *format, ...)
{
    const lks_error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(error, format, arguments);
    va_end(arguments);
    lks_error_append(error, ": %s", cause.message);
}

void lks_error_errno(lks_error *error, const char *format, ...)
{
    char reason[256] = "unknown error";
    (void)strerror_r(errno, reason, sizeof reason);
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(error, format, arguments);
    va_end(arguments);
    lks_error_append(error, ": %s", reason);
}

void lks_log_write(const lks_log *log, lks_log_level level, const char *format, ...)
{
    if (!log->write)
        return;
    lks_error line;
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(&line, format, arguments);
    va_end(arguments);
    log->write(log->context, level, line.message);
}

void lks_fault_set(lks_fault *fault, lks_status status, const char *format, ...)
{
    if (fault->status != LKS_OK)
        return;
    fault->status = status;
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(&fault->error, format, arguments);
    va_end(arguments);
}

lks_status lks_fault_report(const lks_fault *fault, lks_error *error)
{
    if (fault->status != LKS_OK)
        *error = fault->error;
    return fault->status;
}
