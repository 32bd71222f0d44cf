#include "pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each allocation is its own block, so that sanitizers see its bounds. */
struct lks_pool_block {
    struct lks_pool_block *next, **link;
    _Alignas(max_align_t) unsigned char data[];
};

void *lks_pool_take(lks_pool *pool, size_t count, size_t size)
{
    size_t bytes = 0;
    struct lks_pool_block *block = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2)
        block = calloc(1, sizeof *block + bytes);
    if (!block) {
        if (pool->fault)
            lks_fault_set(pool->fault, LKS_NO_MEMORY, "out of host memory");
        return NULL;
    }
    block->next = pool->blocks;
    if (block->next)
        block->next->link = &block->next;
    pool->blocks = block;
    return block->data;
}

/* The newest block has no `link`, so that a pool can be moved. */
static void give_back(lks_pool *pool, void *data)
{
    struct lks_pool_block *block =
        (void *)((unsigned char *)data - offsetof(struct lks_pool_block, data));
    *(block->link ? block->link : &pool->blocks) = block->next;
    if (block->next)
        block->next->link = block->link;
    free(block);
}

void *lks_pool_copy(lks_pool *pool, const void *data, size_t count, size_t size)
{
    void *copy = lks_pool_take(pool, count, size);
    if (copy && count * size > 0)
        memcpy(copy, data, count * size);
    return copy;
}

char *lks_pool_print(lks_pool *pool, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = lks_pool_take(pool, bytes, 1);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, bytes, format, arguments);
        va_end(arguments);
    }
    return text;
}

void lks_pool_free(lks_pool *pool)
{
    while (pool->blocks) {
        struct lks_pool_block *block = pool->blocks;
        pool->blocks = block->next;
        free(block);
    }
}

bool lks_pool_push(lks_pool *pool, void *items_pointer, size_t *count, size_t *capacity,
                   const void *item, size_t size)
{
    unsigned char *items = NULL;
    memcpy(&items, items_pointer, sizeof items);
    if (*count < *capacity) {
        memcpy(items + (*count)++ * size, item, size);
        return true;
    }
    const size_t room = *capacity ? 2 * *capacity : 8;
    unsigned char *grown = lks_pool_take(pool, room, size);
    if (!grown)
        return false;
    memcpy(grown + *count * size, item, size); /* first: the item may be one of the old ones */
    if (items) {
        memcpy(grown, items, *count * size);
        give_back(pool, items);
    }
    memcpy(items_pointer, &grown, sizeof grown);
    *capacity = room;
    ++*count;
    return true;
}
