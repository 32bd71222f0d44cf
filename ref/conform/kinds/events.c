#include "events.h"

enum { PENDING_MS = 25 };

lks_status lks_event_reach(lks_harness *harness, lks_event *event, lks_error *error)
{
    lks_status status = LKS_TIMED_OUT;
    while (status == LKS_TIMED_OUT)
        status = LKS_HARNESS_CALL(harness, event_wait, error, event, 1000);
    return status;
}

lks_status lks_event_expect_pending(lks_harness *harness, lks_event *event, lks_error *error)
{
    lks_status status = LKS_HARNESS_CALL(harness, event_wait, error, event, 0);
    if (status == LKS_TIMED_OUT)
        status = LKS_HARNESS_CALL(harness, event_wait, error, event, PENDING_MS);
    if (status == LKS_OK)
        return lks_fail(error, LKS_REJECTED,
                        "event_wait found the event reached while work before it was still held: a "
                        "stream_wait, an event_record or the stream's order was ignored (PORT-11)");
    return status == LKS_TIMED_OUT ? LKS_OK : status;
}
