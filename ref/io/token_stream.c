/* Token streams: text, NumPy's .npy and llm.c's .bin. */
#include "sizes.h"
#include "token_files.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_TOKENS = 4096, NPY_HEADER_LIMIT = 1 << 16, LLMC_HEADER_BYTES = 1024 };

/* ---- Headers ---- */

static lks_status check_length(const lks_file *file, const lks_token_stream *stream,
                               lks_error *error)
{
    const uint64_t bytes = stream->begin + (uint64_t)stream->count * stream->width;
    if (bytes == file->bytes)
        return LKS_OK;
    return lks_fail(error, LKS_BAD_INPUT,
                    "%s is %s: it has %" PRIu64 " bytes, and the %" PRId64
                    " tokens in its header make %" PRIu64,
                    file->path, bytes > file->bytes ? "truncated" : "too long", file->bytes,
                    stream->count, bytes);
}

/* The header is a Python dictionary. Gives the text of a key's value onwards, or "". */
static const char *npy_field(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

/* The elements in a shape such as "(3, 4)", or -1. `*long_axes` counts the extents above 1. */
static int64_t npy_elements(const char *shape, int *long_axes)
{
    if (*shape++ != '(')
        return -1;
    int64_t elements = 1;
    while (elements >= 0 && *shape != ')') {
        char *end = NULL;
        const int64_t factors[] = {elements, strtoll(shape, &end, 10)};
        elements = end == shape ? -1 : lks_element_count(factors, 2);
        if (factors[1] > 1)
            ++*long_axes;
        shape = end + strspn(end, "L, ");
    }
    return elements;
}

static lks_status npy_describe(const char *path, const char *header, lks_token_stream *stream,
                               lks_error *error)
{
    int long_axes = 0;
    const char *type = npy_field(header, "descr");
    stream->count = npy_elements(npy_field(header, "shape"), &long_axes);
    if (stream->count < 0 || !*type)
        return lks_fail(error, LKS_BAD_INPUT, "%s has a damaged .npy header", path);
    const size_t length = strcspn(type, "'\"");
    if (length != 3 || !strchr("<>|=", type[0]) || !strchr("iu", type[1]) ||
        !strchr("1248", type[2]))
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s holds the type %.*s, not integers; save one array of token ids, or "
                        "rows of different lengths as .jsonl",
                        path, (int)lks_min((int64_t)length, 16), type);
    if (long_axes > 1 && *npy_field(header, "fortran_order") == 'T')
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s is in Fortran order; save numpy.ascontiguousarray of it", path);
    stream->big_endian = type[0] == '>';
    stream->is_signed = type[1] == 'i';
    stream->width = (uint32_t)(type[2] - '0');
    return LKS_OK;
}

lks_status lks_npy_header(const lks_file *file, lks_token_stream *stream, lks_error *error)
{
    char header[NPY_HEADER_LIMIT + 1] = "";
    const uint64_t known = file->bytes < NPY_HEADER_LIMIT ? file->bytes : NPY_HEADER_LIMIT;
    LKS_TRY(lks_file_read(file, 0, header, known, error));
    if (memcmp(header, "\x93NUMPY", 6) != 0 || header[6] < 1 || header[6] > 3)
        return lks_fail(error, LKS_BAD_INPUT, "%s is not an array that numpy.save wrote",
                        file->path);
    uint32_t length = 0;
    const size_t length_bytes = header[6] == 1 ? 2 : 4;
    memcpy(&length, header + 8, length_bytes);
    stream->begin = 8 + length_bytes + length;
    if (stream->begin > known)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s is truncated, or its header is over the limit of %d KiB", file->path,
                        NPY_HEADER_LIMIT >> 10);
    header[stream->begin] = '\0';
    LKS_TRY(npy_describe(file->path, header + 8 + length_bytes, stream, error));
    return check_length(file, stream, error);
}

/* llm.c has one format for GPT-2's vocabulary and one for Llama 3's. */
enum { LLMC_16_BITS = 20240520, LLMC_32_BITS = 20240801 };

bool lks_llmc_magic(const unsigned char start[4])
{
    uint32_t magic;
    memcpy(&magic, start, sizeof magic);
    return magic == LLMC_16_BITS || magic == LLMC_32_BITS;
}

lks_status lks_llmc_header(const lks_file *file, lks_token_stream *stream, lks_error *error)
{
    struct {
        uint32_t magic, version, tokens;
    } header = {0};
    if (file->bytes >= sizeof header)
        LKS_TRY(lks_file_read(file, 0, &header, sizeof header, error));
    if (header.magic == LLMC_16_BITS && header.version == 1)
        stream->width = 2;
    else if (header.magic == LLMC_32_BITS && header.version == 7)
        stream->width = 4;
    else
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s lacks a known llm.c header; save bare token ids as .npy, with "
                        "numpy.save(OUT, numpy.fromfile(IN, dtype))",
                        file->path);
    stream->begin = LLMC_HEADER_BYTES;
    stream->count = header.tokens;
    return check_length(file, stream, error);
}

/* ---- Tokens ---- */

/* A negative token comes out as its 64-bit two's complement. */
static uint64_t decode(const lks_token_stream *stream, const unsigned char *from)
{
    const uint32_t last = stream->width - 1;
    uint64_t value =
        stream->is_signed && from[stream->big_endian ? 0 : last] >= 0x80 ? UINT64_MAX : 0;
    for (uint32_t i = 0; i <= last; i++)
        value = value << 8 | from[stream->big_endian ? i : last - i];
    return value;
}

static lks_status refuse_token(const lks_dataset *dataset, int64_t place, uint64_t token,
                               lks_error *error)
{
    const bool negative = dataset->stream.is_signed && token > INT64_MAX;
    return lks_fail(error, LKS_BAD_INPUT,
                    "%s: token %s%" PRIu64 " at %s %" PRId64
                    " is outside the model's vocabulary of %" PRId64,
                    dataset->file.path, negative ? "-" : "", negative ? 0 - token : token,
                    dataset->stream.is_text ? "byte" : "index", place, dataset->config.vocabulary);
}

static lks_status read_tokens(const lks_dataset *dataset, int64_t first, int64_t count,
                              int32_t *tokens, lks_error *error)
{
    const lks_token_stream *stream = &dataset->stream;
    unsigned char piece[PIECE_TOKENS * sizeof(uint64_t)];
    for (int64_t done = 0; done < count;) {
        const uint64_t taken = (uint64_t)lks_min(count - done, PIECE_TOKENS);
        LKS_TRY(lks_file_read(&dataset->file,
                              stream->begin + (uint64_t)(first + done) * stream->width, piece,
                              taken * stream->width, error));
        for (uint64_t i = 0; i < taken; i++) {
            const uint64_t token = decode(stream, piece + i * stream->width);
            if (token >= (uint64_t)dataset->config.vocabulary)
                return refuse_token(dataset, first + done, token, error);
            tokens[done++] = (int32_t)token;
        }
    }
    return LKS_OK;
}

lks_status lks_stream_scan(lks_dataset *dataset, lks_sha256 *hash, lks_error *error)
{
    const int64_t count = dataset->stream.count, positions = dataset->config.positions;
    if (count <= positions)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s has %" PRId64 " tokens, and one sequence of %" PRId64
                        " needs one more than that; use a shorter sequence length or more data",
                        dataset->file.path, count, positions);
    int32_t tokens[PIECE_TOKENS];
    for (int64_t first = 0; first < count; first += PIECE_TOKENS) {
        const int64_t taken = lks_min(count - first, PIECE_TOKENS);
        LKS_TRY(read_tokens(dataset, first, taken, tokens, error));
        lks_sha256_add(hash, tokens, (size_t)taken * sizeof *tokens);
    }
    dataset->sequences = (count - 1) / positions;
    dataset->longest = positions;
    return LKS_OK;
}

/* DAT-7 */
lks_status lks_stream_sequence(const lks_dataset *dataset, int64_t index, int32_t *ids,
                               int32_t *labels, lks_error *error)
{
    const int64_t positions = dataset->config.positions;
    LKS_TRY(read_tokens(dataset, index * positions, positions, ids, error));
    return read_tokens(dataset, index * positions + 1, positions, labels, error);
}
