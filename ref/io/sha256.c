#include "sha256.h"

#include "fail.h"

#include <openssl/evp.h>
#include <stdlib.h>

struct lks_sha256 {
    EVP_MD_CTX *context;
};

lks_status lks_sha256_begin(lks_sha256 **hash, lks_error *error)
{
    *hash = malloc(sizeof **hash);
    if (!*hash)
        return lks_fail_memory(error);
    (*hash)->context = EVP_MD_CTX_new();
    if ((*hash)->context && EVP_DigestInit_ex((*hash)->context, EVP_sha256(), NULL) == 1)
        return LKS_OK;
    lks_sha256_end(*hash, NULL);
    *hash = NULL;
    return lks_fail(error, LKS_FAILED, "libcrypto offers no SHA-256");
}

/* Once it has begun, a SHA-256 allocates nothing and cannot fail. */
void lks_sha256_add(lks_sha256 *hash, const void *data, size_t bytes)
{
    (void)EVP_DigestUpdate(hash->context, data, bytes);
}

void lks_sha256_end(lks_sha256 *hash, char hex[LKS_SHA256_CHARS])
{
    if (!hash)
        return;
    if (hex) {
        unsigned char bytes[LKS_SHA256_CHARS / 2] = {0};
        (void)EVP_DigestFinal_ex(hash->context, bytes, NULL);
        for (size_t i = 0; i < sizeof bytes; i++) {
            hex[2 * i] = "0123456789abcdef"[bytes[i] >> 4];
            hex[2 * i + 1] = "0123456789abcdef"[bytes[i] & 15];
        }
        hex[LKS_SHA256_CHARS - 1] = '\0';
    }
    EVP_MD_CTX_free(hash->context);
    free(hash);
}
