/* Bad input: status 2, one message that names the cause, and nothing run or written. */
#include "runs.h"
#include "testing.h"

typedef const char *const refusal[2];

#define EXPECT(command, cases) expect(command, cases, sizeof(cases) / sizeof *(cases))

static void expect(const char *command, refusal *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_refused(run_lockstep("%s %s", command, cases[i][0]), cases[i][1]);
}

START_TEST(malformed_flags_are_named)
{
    refusal cases[] = {{"--step 3", "did you mean --steps?"},
                       {"--seq_len=3", "no flag --seq_len; did you mean --seq-len?"},
                       {"--batch-size 3", "did you mean --batch?"},
                       {"-lr 3", "did you mean --lr?"},
                       {"--dtype '\033[2J'", "not \"?[2J\""},
                       {"--colour", "see `lockstep train --help`"},
                       {"--svg a", "train has no flag --svg"},
                       {"tiny", "does not expect \"tiny\""},
                       {"--steps", "--steps needs a value"},
                       {"--save --json", "--save needs a value"},
                       {"--save ''", "--save needs a value"},
                       {"--json=yes", "takes no value"},
                       {"--batch 0", "--batch takes a whole number from 1 to 16777216, not \"0\""},
                       {"--batch 2.5", "not \"2.5\""},
                       {"--batch 2x", "not \"2x\""},
                       {"--batch 99999999", "not \"99999999\""},
                       {"--seed 9223372036854775808", "--seed takes"},
                       {"--seed 1e18", "--seed takes"},
                       {"--shuffle -1", "from 0 to 9223372036854775807, not"},
                       {"--lr -1", "--lr takes a number from 0"},
                       {"--lr nan", "not \"nan\""},
                       {"--lr 0,1", "not \"0,1\""},
                       {"--dtype f16", "one of f32|bf16"},
                       {"--device-memory 3GiGs", "such as 80GiB"},
                       {"--device-memory 0", "such as 80GiB"},
                       {"--device-memory 1e9TB", "such as 80GiB"},
                       {"--layers-per-stage 1,,2", "whole numbers from 0"},
                       {"--layers-per-stage 1:2", "joined by commas"},
                       {"--layers-per-stage $(seq -s, 1025)", "joined by commas"},
                       {"$(seq -f '--freeze %g' 1025)", "at most 1024 values"},
                       {"--betas 0.9", "two numbers below 1"},
                       {"--betas 1,0.9", "two numbers below 1"},
                       {"--betas 0.9,1", "two numbers below 1"},
                       {"--transport tcp", "one of threads|mpi|processes"},

                       {"--save-every 2", "needs --save"},
                       {"--pin all", "--pin needs --offload"}};
    EXPECT("train --model tiny", cases);
    assert_refused(run_lockstep("eval"), "needs --model PATH");
    assert_refused(run_lockstep("eval --model a --save b"), "nothing for --save to");
    assert_refused(run_lockstep("plan --eval --model a --save-grads b"), "--save-grads");
}
END_TEST

START_TEST(impossible_layouts_are_refused)
{
    prepare_runs();
    scratch_text("two", "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
    scratch_text("stuck.csv", "0F0,0B0,0F1,0B1\n1F1,1B1,1F0,1B0\n");
    refusal cases[] = {{"--replicas 2 --dp 3", "--batch 4 cannot be shared among 6"},
                       {"--dp 3 --microbatches 2", "or --batch 6"},
                       {"--schedule two --dp 4", "2 microbatches are more than"},
                       {"--schedule 2F2B", "one of GPipe"},
                       {"--schedule absent.csv", "absent.csv"},
                       {"--schedule stuck.csv --pp 2", "stuck.csv: "},
                       {"--schedule two --pp 1", "--pp contradicts two, which has 2 ranks"},
                       {"--schedule two --microbatches 4", "--microbatches contradicts"},
                       {"--schedule two --stages-per-rank 2", "--stages-per-rank contradicts"},
                       {"--stages-per-rank 2", "1F1B has 1 stage"},
                       {"--pp 2 --layers-per-stage 1,1", "4"},
                       {"--reshard maybe", "--reshard takes yes, no or"},
                       {"--reshard 0", "--reshard takes"},
                       {"--freeze nothing", "nothing"},
                       {"--freeze $(seq -s, 5000)", "too many patterns"},
                       {"--shard-group $(printf %070000d 1)", "too many patterns"},
                       {"--offload block --pin nothing", "nothing"},
                       {"--port-option colour=red", "colour"},
                       {"--port ./absent.so", "absent.so"},
                       {"--device-memory 1KiB", "does not fit in --device-memory 1.00 KiB"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const outcome result = run_lockstep("train " TINY " --steps 1 --save out %s", cases[i][0]);
        ck_assert_msg(result.status == 2 && !*result.out, "%s: %d", cases[i][0], result.status);
        assert_holds(result.err, cases[i][1]);
        ck_assert_ptr_null(strstr(result.err + 1, "lockstep: "));
    }
    ck_assert_int_ne(run_shell("test -e out").status, 0);
}
END_TEST

/* DAT-6, DAT-9, CKP-2, CKP-6 */
START_TEST(bad_files_are_refused)
{
    prepare_runs();
    run_shell("mkdir cut wide worded full; touch full/thesis; cp fixtures/models/gqa/* cut; "
              "cp cut/* wide; chmod u+w cut/* wide/*; truncate -s -1 cut/model.safetensors; "
              "sed -i s/88/90/ wide/config.json; cp tiny/* worded; touch worded/tokenizer.json; "
              "printf 'caf\\303\\251 au lait' >accents");
    refusal cases[] = {
        {"--model absent", "there is no folder absent"},
        {"--model full", "config.json"},
        {"--model cut", "model.safetensors is truncated"},
        {"--model wide", "config.json implies [32, 90]"},
        {"--model worded", "./run tokenize --model worded text tokens.npy"},
        {"--resume tiny", "not a checkpoint to resume from"},
        {"--data absent", "cannot open absent"},
        {"--data accents", "token 195 at byte 3"},
        {"--eval-data rows.jsonl", "line 2: the row has 10 tokens"},
        {"--data-format uint7", "uint7"},
        {"--eval-every 2", "--eval-every needs --eval-data PATH"},
        {"--keep 2", "--keep needs --save DIR"},
        {"--override", "--override needs --resume DIR"},
        {"--min-lr 0.01", "--min-lr 0.01 is above --lr 0.001"},
        {"--no-decay nrom", "cannot exempt from weight decay \"nrom\""},
        {"--save out --save-bf16 out/", "name the same folder"},
        {"--save-bf16 full", "not a Lockstep checkpoint"},
        {"--save-activations a --steps 0", "--save-activations needs a step"},
        {"--seq-len 81", "has 81 tokens"},
        {"--save full", "not a Lockstep checkpoint"},
        {"--save text", "text is not a folder"},
        {"--save-grads absent/g", "--save-grads cannot write absent/g"},
        {"--save-grads text/g", "Not a directory"},
        {"--save-grads full", "not the name of a regular file"},
        {"--save-grads new/", "not the name of a regular file"},
        {"--save-grads /dev/null", "not the name of a regular file"},
        {"--save-grads ./text", "would replace a file that the run uses"},
        {"--save-grads g --steps 0", "needs a step to run"},
        {"--save-grads g --trace g", "name the same file"},
        {"--save out --save-grads out/model.safetensors", "would replace"},
        {"--offload leaf --offload-dir text", "cannot write in text: Not a directory"},
        {"--offload leaf --offload-dir text/a", "cannot make text/a"},
        {"--trace tiny/config.json", "would replace"},
        {"--trace tiny/config.json --model tiny/config.json", "would replace"}};
    EXPECT("train " TINY " --steps 1", cases);
    assert_refused(run_lockstep("train " TINY), "needs --steps N; one pass over text takes 3");
    assert_refused(run_lockstep("eval " TINY " --steps 0"), "at least 1");
    assert_refused(run_lockstep("eval " TINY " --eval-data text"), "--eval-data is for train");
    assert_refused(run_lockstep("eval --model tiny"), "--data FILE is missing");
    assert_refused(run_lockstep("plan --model tiny --svg absent/a.svg"), "--svg cannot write");
    ck_assert_str_eq(run_shell("ls | xargs").out,
                     "accents cut fixtures full rows.jsonl text tiny wide worded\n");
}
END_TEST

/* PORT-42. A copy of the library has no module beside it, and then one that cannot be loaded. */
START_TEST(without_mpi_only_that_transport_is_refused)
{
    prepare_runs();
    ck_assert_int_eq(run_shell("cp '" LKS_BINARY_DIR "'/liblockstep.so* .").status, 0);
    const char *train = "LD_LIBRARY_PATH=. '" LKS_PROGRAM "' train " TINY " --steps 1";
    ck_assert_int_eq(run_shell("%s", train).status, 0);
    assert_refused(run_shell("%s --transport mpi", train), "this build has no MPI transport");
    assert_refused(
        run_shell("mkdir -p lockstep/transports && cp text lockstep/transports/mpi.so && "
                  "%s --transport mpi",
                  train),
        "install the MPI that it was built with");
}
END_TEST

/* PORT-46 */
START_TEST(mpirun_without_the_transport_draws_a_warning)
{
    prepare_runs();
    const char *train = "OMPI_COMM_WORLD_SIZE=2 '" LKS_PROGRAM "' train " TINY " --steps 1";
    assert_holds(run_shell("%s", train).err, "runs the whole job; give --transport mpi");
    ck_assert(!strstr(run_shell("%s --transport threads", train).err, "warning"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, mpirun_without_the_transport_draws_a_warning);
    tcase_add_test(tests, without_mpi_only_that_transport_is_refused);
    tcase_add_test(tests, malformed_flags_are_named);
    tcase_add_test(tests, impossible_layouts_are_refused);
    tcase_add_test(tests, bad_files_are_refused);
}
