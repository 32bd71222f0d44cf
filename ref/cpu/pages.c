#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for mremap */

#include "pages.h"

#include <stdbool.h>
#include <sys/mman.h>

static uint64_t whole_pages(uint64_t bytes)
{
    return (bytes + LKS_HUGE_PAGE - 1) / LKS_HUGE_PAGE * LKS_HUGE_PAGE;
}

/* Huge pages must be aligned, so one more is mapped, and the ends are cut off. */
static unsigned char *map_aligned(uint64_t bytes)
{
    unsigned char *mapping = mmap(NULL, bytes + LKS_HUGE_PAGE, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    const uint64_t before = whole_pages((uintptr_t)mapping) - (uintptr_t)mapping;
    if (before > 0)
        (void)munmap(mapping, before);
    (void)munmap(mapping + before + bytes, LKS_HUGE_PAGE - before);
    (void)madvise(mapping + before, bytes, MADV_HUGEPAGE);
    return mapping + before;
}

static bool move_in(lks_spare_pages *spare, unsigned char *data, uint64_t bytes)
{
    bool moved = true;
    pthread_mutex_lock(&spare->lock);
    for (uint64_t at = 0; moved && at < bytes && spare->count > 0; at += LKS_HUGE_PAGE) {
        moved = mremap(spare->at[spare->count - 1], LKS_HUGE_PAGE, LKS_HUGE_PAGE,
                       MREMAP_MAYMOVE | MREMAP_FIXED, data + at) != MAP_FAILED;
        spare->count -= moved;
    }
    pthread_mutex_unlock(&spare->lock);
    return moved;
}

unsigned char *lks_pages_take(lks_spare_pages *spare, uint64_t bytes)
{
    bytes = whole_pages(bytes);
    unsigned char *data = map_aligned(bytes);
    if (data && move_in(spare, data, bytes))
        return data;
    /* The spare pages may be what is in the way. */
    if (data)
        (void)munmap(data, bytes);
    lks_spare_pages_free(spare);
    return map_aligned(bytes);
}

/* Only a page that was touched is worth keeping. */
static bool is_resident(unsigned char *page)
{
    unsigned char resident = 0;
    return mincore(page, 1, &resident) == 0 && resident % 2 == 1;
}

void lks_pages_give_back(lks_spare_pages *spare, unsigned char *data, uint64_t bytes)
{
    unsigned char *const end = data + whole_pages(bytes), *unkept = data;
    pthread_mutex_lock(&spare->lock);
    for (; data < end && spare->count < LKS_MOST_SPARE_PAGES; data += LKS_HUGE_PAGE) {
        if (!is_resident(data))
            continue;
        if (unkept < data)
            (void)munmap(unkept, (size_t)(data - unkept));
        spare->at[spare->count++] = data;
        unkept = data + LKS_HUGE_PAGE;
    }
    pthread_mutex_unlock(&spare->lock);
    if (unkept < end)
        (void)munmap(unkept, (size_t)(end - unkept));
}

void lks_spare_pages_free(lks_spare_pages *spare)
{
    pthread_mutex_lock(&spare->lock);
    while (spare->count > 0)
        (void)munmap(spare->at[--spare->count], LKS_HUGE_PAGE);
    pthread_mutex_unlock(&spare->lock);
}
