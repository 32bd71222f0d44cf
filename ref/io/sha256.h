/* SHA-256 of a stream of bytes. */
#ifndef LKS_IO_SHA256_H
#define LKS_IO_SHA256_H

#include <lockstep/port.h>

#define LKS_SHA256_CHARS 65

typedef struct lks_sha256 lks_sha256;

lks_status lks_sha256_begin(lks_sha256 **hash, lks_error *error);
void lks_sha256_add(lks_sha256 *hash, const void *data, size_t bytes);
/* Frees the hash. Either argument may be NULL. */
void lks_sha256_end(lks_sha256 *hash, char hex[LKS_SHA256_CHARS]);

#endif
