/* A model folder: its manifest, config, weights and moments, matched to a job (CKP-1 to CKP-3,
 * CKP-7). A changed file must fail its checksum. Then the checksums are made right, so that what
 * lies behind them is tried too. */
#include "harness.h"
#include "opened.h"
#include "sizes.h"

#include <lockstep/llama.h>
#include <string.h>

#define REFUSALS (FUZZ_AS(LKS_BAD_INPUT) | FUZZ_AS(LKS_UNSUPPORTED))
enum { MOST_LAYERS = 8, SEAL_FROM_END = 68 };

static void hash(lks_bytes bytes, char sha256[LKS_SHA256_CHARS])
{
    lks_error error;
    FUZZ_MUST(lks_bytes_hash(bytes, sha256, &error));
}

static void check_sums(const lks_checkpoint *checkpoint, lks_pool *pool)
{
    for (lks_member member = LKS_MEMBER_CONFIG; member < LKS_MEMBER_COUNT; member++) {
        lks_error error;
        lks_bytes contents;
        char sha256[LKS_SHA256_CHARS];
        if (!checkpoint->manifest.files[member].listed)
            continue;
        FUZZ_MUST(lks_file_load(pool, checkpoint->members[member], 1 << 20, &contents, &error));
        hash(contents, sha256);
        FUZZ_REQUIRE(strcmp(sha256, checkpoint->manifest.files[member].sha256) == 0);
    }
}

/* What was read can be written, and writing it again changes nothing. */
static void check_manifest(const lks_manifest *manifest, lks_pool *pool)
{
    lks_error error;
    lks_manifest again;
    lks_bytes first, second;
    const fuzz_path path = fuzz_scratch("the copy");
    FUZZ_MUST(lks_manifest_write(pool, path.text, manifest, &error));
    FUZZ_MUST(lks_file_load(pool, path.text, 1 << 20, &first, &error));
    FUZZ_MUST(lks_manifest_read(pool, path.text, &again, &error));
    FUZZ_REQUIRE(again.training.step == manifest->training.step &&
                 again.training.lr == manifest->training.lr);
    FUZZ_MUST(lks_manifest_write(pool, path.text, &again, &error));
    FUZZ_MUST(lks_file_load(pool, path.text, 1 << 20, &second, &error));
    FUZZ_REQUIRE(strcmp(first.at, second.at) == 0);
}

static void match(const lks_checkpoint *checkpoint)
{
    lks_error error;
    lks_llama_config config = {.size = sizeof config};
    lks_model *model = NULL;
    lks_job *job = NULL;
    const lks_training *run = lks_checkpoint_training(checkpoint);
    lks_job_config layout = {.size = sizeof layout};
    if (run)
        layout =
            (lks_job_config){sizeof layout, run->profile, run->compute_type, .frozen = run->frozen};
    if (FUZZ_ACCEPTS(lks_llama_config_read(lks_checkpoint_config(checkpoint), &config, &error),
                     REFUSALS, "config.json") &&
        config.layers <= MOST_LAYERS &&
        FUZZ_ACCEPTS(lks_llama_create(&config, &model, &error), REFUSALS, "") &&
        FUZZ_ACCEPTS(lks_job_create(model, &layout, &job, &error), REFUSALS, "") &&
        FUZZ_ACCEPTS(lks_checkpoint_match(checkpoint, job, &error), REFUSALS, checkpoint->path)) {
        const lks_stored_tensor *norm =
            lks_safetensors_find(checkpoint->weights, "model.norm.weight");
        FUZZ_REQUIRE(norm && norm->readable && norm->elements == config.hidden_size);
    }
    lks_job_free(job);
    lks_model_free(model);
}

static void try_opening(unsigned parts, lks_pool *pool)
{
    lks_error error;
    lks_checkpoint *checkpoint = NULL;
    const fuzz_path path = fuzz_scratch("");
    if (!FUZZ_ACCEPTS(lks_checkpoint_open(path.text, parts, (lks_log){0}, &checkpoint, &error),
                      REFUSALS, path.text)) {
        FUZZ_REQUIRE(!checkpoint);
        return;
    }
    if (parts & LKS_CHECKPOINT_MOMENTS) {
        check_sums(checkpoint, pool);
        check_manifest(&checkpoint->manifest, pool);
    }
    match(checkpoint);
    lks_checkpoint_close(checkpoint);
}

/* Gives the manifest the sums of the files that it lists, and its own. False if it is no object. */
static bool reseal(fuzz_folder *folder, lks_pool *pool)
{
    lks_error error;
    const fuzz_file *manifest = fuzz_find(folder, LKS_MANIFEST);
    json_t *document = NULL;
    if (!manifest ||
        lks_json_parse(manifest->contents, 1, JSON_ALLOW_NUL, &document, &error) != LKS_OK)
        return false;
    char sha256[LKS_SHA256_CHARS];
    for (const fuzz_file *file = folder->files; file < folder->files + folder->count; file++) {
        json_t *listed = json_object_get(json_object_get(document, "files"), file->name);
        hash(file->contents, sha256);
        (void)json_string_set(json_object_get(listed, "sha256"), sha256);
        (void)json_integer_set(json_object_get(listed, "bytes"), (json_int_t)file->contents.count);
    }
    memset(sha256, '0', sizeof sha256 - 1);
    (void)json_object_del(document, "sha256");
    (void)json_object_set_new(document, "sha256", json_string(sha256));
    lks_bytes text;
    FUZZ_MUST(lks_json_format(pool, document, &text, &error));
    json_decref(document);
    hash(text, sha256);
    memcpy(text.at + text.count - SEAL_FROM_END, sha256, sizeof sha256 - 1);
    return fuzz_write(LKS_MANIFEST, text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_folder folder = fuzz_unpack(data, size);
    fuzz_lay_out(&folder);
    lks_pool pool = {0};
    try_opening(LKS_CHECKPOINT_MOMENTS, &pool);
    if (reseal(&folder, &pool))
        try_opening(LKS_CHECKPOINT_MOMENTS, &pool);
    try_opening(LKS_CHECKPOINT_WEIGHTS, &pool);
    lks_pool_free(&pool);
    return 0;
}
