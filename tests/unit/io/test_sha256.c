#include "allocation.h"
#include "sha256.h"
#include "testing.h"

/* The one-block example of FIPS 180-4. */
static lks_status hash_abc(void *context, lks_error *error)
{
    (void)context;
    lks_sha256 *hash = NULL;
    const lks_status status = lks_sha256_begin(&hash, error);
    char hex[LKS_SHA256_CHARS];
    if (status == LKS_OK) {
        lks_sha256_add(hash, "a", 1);
        lks_sha256_add(hash, "bc", 2);
    }
    lks_sha256_end(hash, hex);
    if (status == LKS_OK &&
        strcmp(hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad") != 0)
        return LKS_REJECTED;
    return status;
}

START_TEST(pieces_hash_as_the_whole)
{
    fail_each_allocation(hash_abc, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, pieces_hash_as_the_whole);
}
