/* The digest of a model's weights (TRN-10). */
#include "rank.h"
#include "sha256.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "floats are hashed as they lie in memory");

static lks_status hash_values(void *hash, const float *values, int64_t count, lks_error *error)
{
    (void)error;
    lks_sha256_add(hash, values, (size_t)count * sizeof *values);
    return LKS_OK;
}

static lks_status hash_weights(lks_engine *engine, char digest[LKS_DIGEST_CHARS], lks_error *error)
{
    const lks_model *model = engine->job->model;
    lks_sha256 *hash = NULL;
    LKS_TRY(lks_sha256_begin(&hash, error));
    lks_status status = LKS_OK;
    for (size_t p = 0; p < model->parameters.count && status == LKS_OK; p++)
        status = lks_engine_read(engine, LKS_STATE_WEIGHT, model->parameters.at[p], hash_values,
                                 hash, error);
    lks_sha256_end(hash, digest);
    return status;
}

/* Only rank 0 has seen the weights. */
static lks_status share(const lks_host *host, char digest[LKS_DIGEST_CHARS], lks_error *error)
{
    char *all = calloc((size_t)host->ranks, LKS_DIGEST_CHARS);
    if (!all)
        return lks_fail_memory(error);
    const lks_status status = host->all_gather(host->context, digest, LKS_DIGEST_CHARS, all, error);
    memcpy(digest, all, LKS_DIGEST_CHARS);
    free(all);
    return status;
}

lks_status lks_engine_digest(lks_engine *engine, char digest[LKS_DIGEST_CHARS], lks_error *error)
{
    LKS_TRY(lks_engine_ready(engine, true, error));
    lks_status status = hash_weights(engine, digest, error);
    if (status == LKS_OK)
        status = share(engine->driver.host, digest, error);
    return lks_driver_check(&engine->driver, status, error);
}
