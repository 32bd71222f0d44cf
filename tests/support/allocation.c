#include "allocation.h"

#include "testing.h"

#include <errno.h>
#include <stdatomic.h>

static atomic_long countdown = -1;
static _Thread_local long own_countdown = -1;
static atomic_bool failed;

void fail_allocation_after(long count)
{
    failed = false;
    countdown = count;
    own_countdown = -1;
}

void fail_own_allocation_after(long count)
{
    own_countdown = count;
}

bool allocation_failed(void)
{
    return failed;
}

static bool fails_now(void)
{
    const bool own = own_countdown >= 0 && own_countdown-- == 0;
    if (!own && (countdown < 0 || atomic_fetch_sub(&countdown, 1) != 0))
        return false;
    failed = true;
    errno = ENOMEM;
    return true;
}

void fail_each_allocation(lks_status (*attempt)(void *context, lks_error *error), void *context)
{
    for (long count = 0;; count++) {
        lks_error error = {""};
        fail_allocation_after(count);
        const lks_status status = attempt(context, &error);
        const bool hit = allocation_failed();
        fail_allocation_after(-1);
        ck_assert_msg(status == (hit ? LKS_NO_MEMORY : LKS_OK), "allocation %ld: status %d: %s",
                      count, status, error.message);
        if (!hit) {
            ck_assert_int_gt(count, 0);
            return;
        }
    }
}

/* The linker's --wrap fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t bytes);
int __real_posix_memalign(void **result, size_t alignment, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    return fails_now() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails_now() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t bytes)
{
    return fails_now() ? NULL : __real_realloc(old, bytes);
}

int __wrap_posix_memalign(void **result, size_t alignment, size_t bytes)
{
    return fails_now() ? ENOMEM : __real_posix_memalign(result, alignment, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
