/* Stream cases: the device's calls, copies, and the order that streams and events keep. */
#include "generator.h"

#include <string.h>

/* Buffers are f32 unless they are bytes; small whole numbers keep every sum exact. */
static json_t *with_buffers(const char *memories, int count, bool bytes)
{
    json_t *description = parse("{'kind':'stream','buffers':[],'steps':[]}");
    for (int i = 0; memories[i]; i++)
        append(description, "buffers",
               "{'name':'%c','memory':'%s','type':'%s','count':%d,'values':'%s'}", 'a' + i,
               memories[i] == 'd'   ? "device"
               : memories[i] == 'l' ? "locked"
                                    : "pageable",
               bytes ? "u8" : "f32", count, bytes ? "bits" : "whole");
    return description;
}

/* A script is steps parted by "; ". Each is a verb and, a character each, what it acts on: a digit
 * is the stream and then the event, and small letters are the buffers `from` and `to`. After
 * `reach`, `pending` and `failed` the one digit is the event. The verb `work` stands for the given
 * one. */
static void add_steps(json_t *description, const char *script, const char *work)
{
    for (const char *at = script; *at; at += strcspn(at, ";"), at += strspn(at, "; ")) {
        const size_t length = strcspn(at, " ;");
        const bool works = strncmp(at, "work", length) == 0;
        json_t *step =
            parse("{'do':'%.*s'}", (int)(works ? strlen(work) : length), works ? work : at);
        bool on_event = strstr("reach pending failed", lks_field_text(step, "do", ""));
        for (const char *c = at + length; *c && *c != ';'; c++) {
            if (*c >= 'a')
                extend(step, "{'%s':'%c'}", json_object_get(step, "from") ? "to" : "from", *c);
            else if (*c >= '0')
                extend(step, "{'%s':%c}", on_event ? "event" : "stream", *c), on_event = true;
        }
        json_array_append_new(json_object_get(description, "steps"), step);
    }
}

static void make_device(generator *g)
{
    static const char *const memories[] = {"device", "locked", "pageable"};
    static const struct {
        const char *name, *rules, *script;
    } scripts[] = {
        {"opens_and_closes", "PORT-1 PORT-5 PORT-7", ""},
        {"unknown_operation", "PORT-4", "unknown_op; copy 0 a b"},
        {"unrecorded_event", "PORT-11 PORT-12", "reach 0; wait 1 0; copy 1 a b"},
        {"abort_when_idle", "PORT-6", "abort"},
        {"abort_with_work_queued", "PORT-6",
         "hold 0; copy 0 a b; record 0 0; wait 1 0; copy 1 b a; abort"},
        {"host_failure", "PORT-13 PORT-16",
         "hold 0; fail 0; copy 0 a b; record 0 0; release; failed 0"},
        {"host_failure_spreads", "PORT-13",
         "hold 0; fail 0; record 0 0; wait 1 0; copy 1 a b; record 1 1; release; failed 1"},
        {"reached_before_failure", "PORT-13",
         "copy 0 a b; record 0 0; reach 0; hold 0; fail 0; record 0 1; release; failed 1; reach 0"},
    };
    begin_section(g, "port/device");
    for (size_t i = 0; i < LKS_COUNT(scripts); i++) {
        json_t *description = with_buffers(i == 0 ? "" : "dd", 16, false);
        add_steps(description, scripts[i].script, "");
        add_case(g, description, ANY | QUICK, scripts[i].rules, "%s", scripts[i].name);
    }
    for (size_t m = 0; m < LKS_COUNT(memories); m++) {
        static const char *const sizes[] = {"0", "1", "1048577", "4611686018427387904"};
        for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
            json_t *description = with_buffers("dd", 16, false);
            append(description, "steps", "{'do':'%s','memory':'%s','bytes':%s}",
                   i == 3 ? "exhaust" : "allocate", memories[m], sizes[i]);
            add_steps(description, "copy 0 a b", "");
            add_case(g, description, ANY | (m == 0 ? QUICK : 0), "PORT-8", "allocate-%s-%s",
                     memories[m], i == 3 ? "too_much" : sizes[i]);
        }
    }
    json_t *description = with_buffers("dd", 16, false);
    extend(description, "{'steps':[{'do':'span','label':'outer <&>'},{'do':'span','label':''},"
                        "{'do':'copy','from':'a','to':'b'},{'do':'span'},{'do':'span'}]}");
    add_case(g, description, ANY | QUICK, "PORT-17", "spans");
}

static void make_copies(generator *g)
{
    static const int counts[] = {1000, 0,  1,   2,   3,   4,    7,     15,
                                 16,   17, 255, 256, 257, 4097, 65537, 1048579};
    static const char *const ways[][3] = {{"ld", "copy", "upload"},
                                          {"dl", "copy", "download"},
                                          {"dd", "copy", "on_device"},
                                          {"ll", "copy", "on_host"},
                                          {"pl", "host", "host_call"}};
    static const int offsets[][2] = {{0, 0}, {3, 0}, {16, 5}};
    begin_section(g, "port/copies");
    for (size_t w = 0; w < LKS_COUNT(ways); w++) {
        for (size_t n = 0; n < LKS_COUNT(counts); n++) {
            for (size_t o = counts[n] > 5000 ? 2 : 0; o < LKS_COUNT(offsets); o++) {
                json_t *description = with_buffers(ways[w][0], counts[n] + 32, true);
                append(description, "steps",
                       "{'do':'%s','from':'a','to':'b','from_at':%d,'to_at':%d,'count':%d}",
                       ways[w][1], offsets[o][0], offsets[o][1], counts[n]);
                add_case(g, description, ANY | (n == 0 && o == 2 ? QUICK : 0),
                         w < 4 ? "PORT-15 PORT-9" : "PORT-16 PORT-9", "%s-%d-from%d-to%d",
                         ways[w][2], counts[n], offsets[o][0], offsets[o][1]);
            }
        }
    }
}

/* Each script holds one stream at a gate, so that an order which is not kept shows every time: the
 * work that should wait runs on stale data, and its event is reached too soon. */
static const struct {
    const char *name, *rules, *script;
    bool independent; /* it needs work to pass a held stream, which host calls need not */
    bool later;       /* than spec 1.0 */
} orders[] = {
    {"in_order", "PORT-10",
     "hold 1; copy 1 a b; work 1 b c; copy 1 c d; work 1 d a; record 1 0; pending 0"},
    {"wait", "PORT-11",
     "hold 0; work 0 a b; record 0 0; wait 1 0; work 1 b c; record 1 1; pending 1; release; "
     "reach 1"},
    {"wait_on_side_streams", "PORT-11",
     "hold 2; copy 2 a b; record 2 0; wait 3 0; work 3 b c; record 3 1; pending 1"},
    {"wait_before_overwriting", "PORT-11",
     "hold 1; work 1 a b; record 1 0; wait 0 0; copy 0 c a; record 0 1; pending 1"},
    {"event_includes_waits", "PORT-11",
     "hold 0; work 0 a b; record 0 0; wait 1 0; record 1 1; wait 2 1; work 2 b c; record 2 2; "
     "pending 2"},
    {"wait_for_first_of_two", "PORT-11",
     "hold 0; work 0 a b; record 0 0; record 1 1; wait 2 0; wait 2 1; work 2 b c; record 2 2; "
     "pending 2"},
    {"wait_for_second_of_two", "PORT-11",
     "hold 0; work 0 a b; record 0 0; record 1 1; wait 2 1; wait 2 0; work 2 b c; record 2 2; "
     "pending 2"},
    {"two_waiters", "PORT-11",
     "hold 0; work 0 a b; record 0 0; wait 1 0; wait 2 0; work 1 b c; work 2 b d; record 1 1; "
     "record 2 2; pending 2; pending 1"},
    {"recording_again_keeps_a_wait", "PORT-11",
     "hold 0; work 0 a b; record 0 0; wait 1 0; record 2 0; work 1 b c; record 1 1; pending 1"},
    {"recording_again_replaces", "PORT-11 PORT-12",
     "record 1 0; reach 0; hold 0; work 0 a b; record 0 0; pending 0; wait 1 0; work 1 b c; "
     "record 1 1; pending 1"},
    {"waiting_twice", "PORT-11",
     "record 0 0; wait 1 0; hold 0; work 0 a b; record 0 0; wait 1 0; work 1 b c; record 1 1; "
     "pending 1"},
    {"own_event", "PORT-11",
     "hold 1; work 1 a b; record 1 0; wait 1 0; work 1 b c; record 1 1; pending 1"},
    {"host_waits", "PORT-12",
     "hold 1; work 1 a b; record 1 0; pending 0; release; reach 0; work 2 b c"},
    {"ping_pong", "PORT-11",
     "hold 0; work 0 a b; record 0 0; wait 1 0; work 1 b c; record 1 0; wait 0 0; work 0 c a; "
     "record 0 0; wait 1 0; work 1 a d; record 1 0; pending 0"},
    {"streams_advance_apart", "PORT-10", "hold 0; work 0 b d; work 1 a b; record 1 0; reach 0",
     true},
    {"event_holds_no_later_work", "PORT-11",
     "copy 0 a b; record 0 0; hold 0; work 0 c d; wait 1 0; work 1 b c; record 1 1; reach 1", true},
    {"later_event_reached_first", "PORT-11 PORT-12",
     "hold 0; work 0 a b; record 0 0; record 1 1; reach 1; wait 2 0; work 2 b c; record 2 2; "
     "pending 2",
     true, true},
    {"event_holds_no_later_wait", "PORT-11",
     "copy 1 d c; record 1 1; hold 0; work 0 a b; record 0 0; wait 1 0; wait 2 1; wait 2 0; "
     "work 2 b c; record 2 2; pending 2",
     false, true},
};

static void make_streams(generator *g)
{
    static const char *const works[][3] = {{"copy", "dddd", "copies"},
                                           {"copy", "ldld", "uploads"},
                                           {"add", "dddd", "launches"},
                                           {"host", "llll", "host_calls"}};
    begin_section(g, "port/streams");
    for (size_t i = 0; i < LKS_COUNT(orders); i++) {
        for (size_t w = 0; w < LKS_COUNT(works) - orders[i].independent; w++) {
            json_t *description = with_buffers(works[w][1], 300, false);
            /* A device may load a kernel at its first launch, and wait for all streams to do so. */
            if (w == 2)
                add_steps(description, "add 0 a d; record 0 7; reach 7", "");
            add_steps(description, orders[i].script, works[w][0]);
            if (orders[i].later)
                extend(description, "{'since':'1.1'}");
            add_case(g, description, ANY | (i == 1 || w == i % 3 ? QUICK : 0), orders[i].rules,
                     "%s-%s", orders[i].name, works[w][2]);
        }
    }
    json_t *description = with_buffers("dd", 8, false);
    add_steps(description, "add 0 a b; record 0 0; reach 0; hold 0", "");
    for (int i = 0; i < 100; i++)
        add_steps(description, "add 0 a b", "");
    add_case(g, description, ANY, "PORT-10", "a_long_queue");
    description = with_buffers("dd", 300, false);
    extend(json_array_get(json_object_get(description, "buffers"), 0), "{'values':'ordinary'}");
    add_steps(description, "round_down; add 0 a b", "");
    add_case(g, description, ANY | QUICK, "PORT-5", "callers_rounding_mode");
}

void make_port_cases(generator *g)
{
    make_device(g);
    make_copies(g);
    make_streams(g);
}
