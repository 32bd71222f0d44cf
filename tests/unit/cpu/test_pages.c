/* The pages of large buffers. */
#include "pages.h"
#include "testing.h"

#include <sys/mman.h>

#define PAGES(count) ((uint64_t)(count)*LKS_HUGE_PAGE)

static lks_spare_pages spare = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_mapped(void *page)
{
    return msync(page, 1, MS_ASYNC) == 0;
}

START_TEST(only_touched_pages_serve_the_next_buffer)
{
    unsigned char *first = lks_pages_take(&spare, PAGES(3) + 1);
    ck_assert_uint_eq((uintptr_t)first % LKS_HUGE_PAGE, 0);
    first[PAGES(1)] = 7;
    first[PAGES(3)] = 9;
    lks_pages_give_back(&spare, first, PAGES(3) + 1);
    ck_assert(spare.count == 2 && !is_mapped(first) && !is_mapped(first + PAGES(2)));
    unsigned char *second = lks_pages_take(&spare, PAGES(3));
    ck_assert(spare.count == 0 && second[0] == 9 && second[PAGES(1)] == 7);
    lks_pages_give_back(&spare, second, PAGES(3));
    lks_spare_pages_free(&spare);
    ck_assert(spare.count == 0 && !is_mapped(second));
}
END_TEST

START_TEST(pages_beyond_the_limit_go_back_to_the_system)
{
    unsigned char *data = lks_pages_take(&spare, PAGES(3));
    for (int page = 0; page < 3; page++)
        data[PAGES(page)] = 1;
    spare.count = LKS_MOST_SPARE_PAGES - 1;
    lks_pages_give_back(&spare, data, PAGES(3));
    ck_assert(is_mapped(data) && !is_mapped(data + PAGES(1)) && !is_mapped(data + PAGES(2)));
    spare.count = 0;
}
END_TEST

START_TEST(a_want_of_room_frees_the_spare_pages)
{
    unsigned char *data = lks_pages_take(&spare, PAGES(1));
    data[0] = 1;
    lks_pages_give_back(&spare, data, PAGES(1));
    ck_assert(!lks_pages_take(&spare, (uint64_t)1 << 60) && spare.count == 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, only_touched_pages_serve_the_next_buffer);
    tcase_add_test(tests, pages_beyond_the_limit_go_back_to_the_system);
    tcase_add_test(tests, a_want_of_room_frees_the_spare_pages);
}
