/* Large buffers, in huge pages. A fresh page costs far more than a copy of it, so those of a
 * released buffer serve the next one, on any of the port's devices. */
#ifndef LKS_CPU_PAGES_H
#define LKS_CPU_PAGES_H

#include <pthread.h>
#include <stdint.h>

enum { LKS_HUGE_PAGE = 2 << 20, LKS_MOST_SPARE_PAGES = 512 };

typedef struct lks_spare_pages {
    pthread_mutex_t lock;
    size_t count;
    void *at[LKS_MOST_SPARE_PAGES];
} lks_spare_pages;

/* NULL if there is no room. */
unsigned char *lks_pages_take(lks_spare_pages *spare, uint64_t bytes);
void lks_pages_give_back(lks_spare_pages *spare, unsigned char *data, uint64_t bytes);
/* Returns them to the system. */
void lks_spare_pages_free(lks_spare_pages *spare);

#endif
