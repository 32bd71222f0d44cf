/* The program on files as people save them, all at once: the bits are those of the plain files. */
#include "runs.h"
#include "testing.h"

#define HOME "'Mes modèles (été)'"
#define CACHE HOME "/hub/models--team--tied"
#define SNAPSHOT CACHE "/snapshots/0123abcd"
#define RUN "--json --steps 1 --batch 2 --seq-len 9 --pp 2"

/* As Notepad or Excel would, with a blank line after each. */
static void save_on_windows(const char *from, const char *to)
{
    ck_assert_int_eq(
        run_shell("{ printf '\\357\\273\\277'; awk '{ printf \"%%s\\r\\n\\r\\n\", $0 }' "
                  "%s; } >edited && mv edited %s",
                  from, to)
            .status,
        0);
}

/* A snapshot has only relative links, to blobs that are named by a hash and have no ending. */
static void make_cache(const char *model)
{
    ck_assert_int_eq(run_shell("mkdir -p " SNAPSHOT " " CACHE "/blobs && for file in %s/*; do "
                               "blob=$(sha256sum <$file | cut -c1-64) && cp $file " CACHE
                               "/blobs/$blob && chmod a-w " CACHE "/blobs/$blob && "
                               "ln -s ../../blobs/$blob " SNAPSHOT "/${file##*/} || exit 1; done",
                               model)
                         .status,
                     0);
}

/* DAT-3, DAT-5, DAT-8, SCH-2, CKP-1 */
START_TEST(a_cached_model_and_windows_files_in_an_accented_folder_train_alike)
{
    prepare_runs();
    scratch_text("plain.csv", "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n");
    const json_t *plain = lines_of(
        run_lockstep("train " RUN " --model fixtures/models/tied --data rows.jsonl --schedule "
                     "plain.csv"),
        0);
    run_shell("cp -R fixtures/models/tied model && echo '{}' >model/generation_config.json");
    save_on_windows("model/config.json", "model/config.json");
    save_on_windows("model/*.index.json", "model/*.index.json");
    make_cache("model");
    save_on_windows("rows.jsonl", HOME "/'données 1.jsonl'");
    save_on_windows("plain.csv", HOME "/'étapes 1.csv'");
    const json_t *saved = lines_of(
        run_lockstep("train " RUN " --model " SNAPSHOT " --data " HOME "/'données 1.jsonl' "
                     "--schedule " HOME "/'étapes 1.csv' --save " HOME "/'reprise à 1'"),
        0);
    ck_assert_str_eq(digest_of(saved), digest_of(plain));

    /* The checkpoint stands without the cache, and finds its data again. */
    ck_assert_str_eq(run_shell("rm -rf " HOME "/hub; cat " HOME "/reprise*/generation*").out,
                     "{}\n");
    const json_t *resumed =
        lines_of(run_lockstep("train --json --steps 2 --resume " HOME "/'reprise à 1'"), 0);
    ck_assert(number_of(resumed, 0, "step") == 2);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_cached_model_and_windows_files_in_an_accented_folder_train_alike);
}
