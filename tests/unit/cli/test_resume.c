#include "runs.h"
#include "testing.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define SETTINGS                                                                                   \
    TINY " --seed 3 --lr 0.01 --betas 0.8,0.9 --eps 1e-6 --weight-decay 0.1 --clip 0.5 "           \
         "--warmup 4 --lr-decay cosine --decay-steps 6 --dtype bf16 --freeze lm_head,'*.norm'"

/* CKP-8 */
START_TEST(a_resumed_run_has_the_bits_of_an_unbroken_one)
{
    prepare_runs();
    const json_t *whole = lines_of(run_lockstep("train " SETTINGS " --json --steps 6"), 0);
    const outcome first =
        run_lockstep("train " SETTINGS " --steps 2 --dp 3 --save a --save-every 1");
    assert_holds(first.err, "saved step 1 in a\nlockstep: saved step 2 in a\n");
    const json_t *second = lines_of(
        run_lockstep("train --resume a --save a --json --steps 3 --pp 2 --schedule ZBVZeroBubble"),
        0);
    ck_assert(json_array_size(second) == 2 && number_of(second, 0, "step") == 3);
    ck_assert(number_of(second, 0, "grad_norm") == number_of(whole, 2, "grad_norm"));
    const json_t *third = lines_of(
        run_lockstep("train " SETTINGS " --resume a --save b --json --steps 6 --offload block"), 0);
    ck_assert(number_of(third, 2, "loss") == number_of(whole, 5, "loss"));
    ck_assert_str_eq(digest_of(third), digest_of(whole));

    const outcome done = run_lockstep("train --resume b --json");
    assert_holds(done.err, "at step 6 already");
    ck_assert_str_eq(digest_of(lines_of(done, 0)), digest_of(whole));
    assert_holds(run_lockstep("train --resume b --steps 7").err, "ends its decay at step 6");
    const json_t *plain = lines_of(run_lockstep("eval " TINY " --model b --json --dtype bf16"), 0);
    const json_t *resumed = lines_of(run_lockstep("eval --resume b --data text --json"), 0);
    ck_assert_str_eq(digest_of(plain), digest_of(whole));
    ck_assert(number_of(plain, -1, "mean_loss") == number_of(resumed, -1, "mean_loss"));
    lines_of(run_lockstep("eval --resume b --data rows.jsonl --seq-len 9 --batch 1 --dtype f32 "
                          "--numerics fast --json"),
             0);
    assert_holds(run_lockstep("plan --resume b").out, "parameters");
}
END_TEST

/* CKP-9 */
START_TEST(what_contradicts_a_checkpoint_is_refused)
{
    prepare_runs();
    ck_assert_int_eq(run_lockstep("train " SETTINGS " --steps 2 --save a").status, 0);
    run_shell("tr E e <text >other; cp text copy");
    const char *const cases[][2] = {{"--seed 0", "--seed contradicts the run in a, which had 3;"},
                                    {"--batch 8", "had 4;"},
                                    {"--seq-len 4", "had 8;"},
                                    {"--lr 1e-3", "had 0.01;"},
                                    {"--betas 0.8,0.99", "had 0.8,0.9;"},
                                    {"--betas 0.9,0.9", "had 0.8,0.9;"},
                                    {"--eps 1e-8", "had 1e-06;"},
                                    {"--weight-decay 0", "had 0.1;"},
                                    {"--clip 1", "had 0.5;"},
                                    {"--warmup 0", "had 4;"},
                                    {"--lr-decay none", "had cosine;"},
                                    {"--decay-steps 7", "had 6;"},
                                    {"--numerics fast", "had exact;"},
                                    {"--dtype f32", "had bf16;"},
                                    {"--freeze lm_head", "had lm_head,*.norm;"},
                                    {"--freeze lm_head,*.norm,*.mlp", "--freeze contradicts"},
                                    {"--model fixtures/models/gqa", "contradicts the config.json"},
                                    {"--model absent", "absent"},
                                    {"--data other", "other is not the data that the run in a"},
                                    {"--steps 1", "a is at step 2, past --steps 1"},
                                    {"--trace a/lockstep.json", "would replace"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(run_lockstep("train --resume a --steps 3 %s", cases[i][0]), cases[i][1]);
    run_shell("cp -r a edited; echo >>edited/config.json");
    assert_refused(run_lockstep("train --resume edited"), "edited/config.json is damaged");
    assert_holds(run_lockstep("eval " TINY " --model edited").err, "warning: edited/config.json");
    run_shell("rm text");
    assert_refused(run_lockstep("train --resume a --steps 3"), "give the run's data with --data");
    lines_of(
        run_lockstep("train --resume a --steps 3 --data copy --freeze '*.norm,lm_head' --json"), 0);
}
END_TEST

/* CKP-3. Nothing may ever change in this fixture; the command is in its README. */
START_TEST(a_version_1_checkpoint_resumes)
{
    prepare_runs();
    const json_t *lines = lines_of(
        run_lockstep("train --resume fixtures/checkpoints/version1 --json --steps 4 --pp 2 "
                     "--data fixtures/checkpoints/text.txt"),
        0);
    ck_assert(number_of(lines, 0, "step") == 3);
    /* An unbroken run's loss, which needs the weights, moments, rate and place in the data. */
    ck_assert_double_eq_tol(number_of(lines, 1, "loss"), 4.845057, 1e-5);
    lines = lines_of(run_lockstep("train --resume fixtures/checkpoints/version1 --json --data "
                                  "fixtures/checkpoints/text.txt"),
                     0);
    ck_assert_str_eq(digest_of(lines),
                     "e1ef7fb93c800d226da6a4bbcc12cae5d8d042c152e13c90a09fac8d7e6c3e94");
}
END_TEST

/* CKP-5 */
START_TEST(a_save_that_does_not_fit_fails_and_loses_nothing)
{
    prepare_runs();
    const char *digest =
        digest_of(lines_of(run_lockstep("train " TINY " --json --steps 1 --save a"), 0));
    const outcome full =
        run_shell("ulimit -f 8; '" LKS_PROGRAM "' train --resume a --save a --steps 2 --dp 2");
    ck_assert_int_eq(full.status, 1);
    assert_holds(full.err, "File too large");
    ck_assert_str_eq(digest_of(lines_of(run_lockstep("train --resume a --json"), 0)), digest);
}
END_TEST

/* CKP-10 */
START_TEST(a_closed_pipe_stops_the_run_and_it_is_saved)
{
    prepare_runs();
    assert_holds(run_lockstep("train " TINY " --steps 1e9 --save a | head -1").err,
                 "go on with --resume a");
    assert_holds(run_lockstep("train " TINY " --steps 1 --save a").err,
                 "saving will replace the checkpoint of step");
    ck_assert_ptr_null(strstr(run_lockstep("train --resume a --save ./a/").err, "replace"));
}
END_TEST

typedef struct child {
    pid_t id;
    FILE *output;
} child;

/* Starts a run that would not end by itself. */
static child start_endless_run(const char *flags)
{
    char command[2048], line[256];
    (void)snprintf(command, sizeof command,
                   "cd '%s'; echo $$; exec '" LKS_PROGRAM "' train " TINY
                   " --json --steps 1e9 2>err %s",
                   scratch_path(""), flags);
    child run = {.output = popen(command, "r")};
    ck_assert(run.output && fgets(line, sizeof line, run.output));
    run.id = (pid_t)strtol(line, NULL, 10);
    ck_assert_int_gt(run.id, 1);
    return run;
}

/* CKP-10 */
START_TEST(a_signal_stops_the_run_after_its_step)
{
    prepare_runs();
    const int number = _i ? SIGTERM : SIGINT;
    const child run = start_endless_run(_i ? "" : "--pp 2 --dp 2 --save a");
    char line[256];
    ck_assert_ptr_nonnull(fgets(line, sizeof line, run.output));
    ck_assert_int_eq(kill(run.id, number), 0);
    int steps = 0;
    while (fgets(line, sizeof line, run.output))
        steps++;
    const int status = pclose(run.output);
    ck_assert(WIFEXITED(status) && WEXITSTATUS(status) == 128 + number);
    assert_holds(line,
                 digest_of(lines_of(run_lockstep("train " TINY " --json --steps %d", steps), 0)));
    assert_holds(file_contents(scratch_path("err"), NULL),
                 _i ? "of 1000000000\n" : "go on with --resume a\n");
    if (!_i)
        assert_holds(line, digest_of(lines_of(
                               run_lockstep("train --resume a --json --steps %d", steps), 0)));
}
END_TEST

/* Whether the process has installed the last of its handlers. */
static bool is_listening(pid_t id)
{
    const outcome mask = run_shell("sed -n s/^SigCgt://p /proc/%d/status", id);
    return strtoull(mask.out, NULL, 16) >> (SIGPIPE - 1) & 1;
}

/* CKP-10. Over so slow a link the first step would take minutes. */
START_TEST(another_signal_stops_it_at_once)
{
    prepare_runs();
    const child run = start_endless_run("--port-option link_bytes_per_s=1");
    siginfo_t ended = {0};
    while (ended.si_pid == 0) {
        if (is_listening(run.id))
            ck_assert_int_eq(kill(run.id, SIGINT), 0);
        (void)usleep(100000);
        (void)waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT);
    }
    const int status = pclose(run.output);
    ck_assert(WIFEXITED(status) && WEXITSTATUS(status) == 128 + SIGINT);
    const char *messages = file_contents(scratch_path("err"), NULL);
    ck_assert(strstr(messages, "Ctrl-C again") && !strstr(messages, "stopped at step"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_resumed_run_has_the_bits_of_an_unbroken_one);
    tcase_add_test(tests, what_contradicts_a_checkpoint_is_refused);
    tcase_add_test(tests, a_version_1_checkpoint_resumes);
    tcase_add_test(tests, a_save_that_does_not_fit_fails_and_loses_nothing);
    tcase_add_test(tests, a_closed_pipe_stops_the_run_and_it_is_saved);
    tcase_add_loop_test(tests, a_signal_stops_the_run_after_its_step, 0, 2);
    tcase_add_test(tests, another_signal_stops_it_at_once);
}
