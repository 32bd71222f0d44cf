#include "tables.h"

#include <stdio.h>

static void assert_rejected(const char *text, const char *message)
{
    lks_error error;
    lks_schedule *schedule = parsed(text), *result = NULL;
    ASSERT_FAILS(lks_schedule_verify(schedule, &error), LKS_REJECTED, message);
    ASSERT_FAILS(lks_schedule_lower(schedule, &result, &error), LKS_REJECTED, message);
    ck_assert_ptr_null(result);
    lks_schedule_free(schedule);
}

/* SCH-5, SCH-14 */
START_TEST(the_stray_action_is_the_one_that_is_blamed)
{
    assert_rejected("0F0,0B0\n\n1F0,,1F2000000000,1B0",
                    "row 3, column 3 (1F2000000000): microbatch 2000000000 is out of range: the "
                    "stages run microbatches 0 to 0");
    assert_rejected("0F0,0B0,2000000000F0\n1F0,1B0",
                    "row 1, column 3 (2000000000F0): stage 2000000000 is out of range");
    assert_rejected("1F0,1B0", "row 1, column 1 (1F0): stage 1 is out of range: stages count from "
                               "0, and no row has stage 0");
    assert_rejected("0F1,0B1", "(0F1): microbatch 1 is out of range");
    assert_rejected("0F0,0F1,1F0,0B0,0B1\n1F1,1B0,1B1",
                    "row 1, column 3 (1F0): stage 1 is on rank 1, and this row is rank 0");
}
END_TEST

/* SCH-15 */
START_TEST(nothing_is_repeated_or_missing)
{
    assert_rejected("0F0,,0F0,0B0", "row 1, column 3 (0F0): 0F0 is repeated: column 1 has 0F0");
    assert_rejected("0F0,0B0,0I0,0W0", "column 3 (0I0): 0I0 is repeated: column 2 has 0B0");
    assert_rejected("0F0,0I0,0W0,0B0", "column 4 (0B0): 0B0 is repeated: column 2 has 0I0");
    assert_rejected("0F0,0I0,(0W0;0W0)OVERLAP_F_B", "((0W0;0W0)OVERLAP_F_B): 0W0 is repeated");
    assert_rejected("0F0,0F1,0B0", "column 2 (0F1): 0F1 needs 0B1 (or its I and W), which is miss");
    assert_rejected("0F0,0B0,0B1", "column 3 (0B1): 0B1 needs 0F1, which is missing");
    assert_rejected("0F0,0I0", "column 2 (0I0): 0I0 needs 0W0, which is missing");
    assert_rejected("0F0,0B0,0W0", "column 3 (0W0): 0W0 needs 0I0, which is missing");
    assert_rejected("0F0,0F1,0B0,0B1\n1F0,1B0",
                    "row 2, column 2 (1B0): the row ends here, and 1F1 is missing");
    assert_rejected("0UNSHARD", "(0UNSHARD): the row ends here, and 0F0 is missing");
}
END_TEST

/* SCH-16 */
START_TEST(an_action_follows_what_it_needs_from_its_row)
{
    assert_rejected("0B0,0F0", "column 1 (0B0): wrong order: 0B0 must come after 0F0, which is in "
                               "column 2");
    assert_rejected("0F0,0W0,0I0", "0W0 must come after 0I0");
    assert_rejected("1F0,0F0,1B0,0B0", "1F0 must come after 0F0");
    assert_rejected("0F0,1F0,0B0,1I0,1W0", "0B0 must come after 1I0");
}
END_TEST

/* SCH-17 */
START_TEST(the_parts_of_an_overlap_are_independent)
{
    assert_rejected("(0F0;0B0)OVERLAP_F_B",
                    "row 1, column 1 ((0F0;0B0)OVERLAP_F_B): 0B0 needs the result of 0F0");
    assert_rejected("(0F0;1F0)OVERLAP_F_B,1B0,0B0", "1F0 needs the result of 0F0");
    assert_rejected("0F0,(0I0;0W0)OVERLAP_F_B", "0W0 needs the result of 0I0");
    assert_rejected("(0F0;2F0)OVERLAP_F_B,2B0,0B0\n1F0,1B0", "deadlock");
}
END_TEST

#define SECOND_ROW "\n1RECV_F0,1F0,1B0,1SEND_B0"

/* SCH-18 */
START_TEST(written_transfers_are_complete_and_in_place)
{
    assert_rejected("0F0,0SEND_F0,0RECV_B0,0B0\n1F0,1B0,1SEND_B0",
                    "row 1, column 2 (0SEND_F0): unmatched transfer: 1RECV_F0 is missing");
    assert_rejected("0F0,0RECV_B0,0B0" SECOND_ROW, "0F0 needs 0SEND_F0, which is missing");
    assert_rejected("0F0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0", "0B0 needs 0RECV_B0, which is missing");
    assert_rejected("0SEND_F0,0F0,0RECV_B0,0B0" SECOND_ROW, "0SEND_F0 must come after 0F0");
    assert_rejected("0F0,0SEND_F0,0B0,0RECV_B0" SECOND_ROW, "0B0 must come after 0RECV_B0");
    assert_rejected("0F0,0SEND_F0,0RECV_B0,0B0\n1RECV_F0,1F0,1SEND_B0,1B0",
                    "1SEND_B0 must come after 1B0");
    assert_rejected("0F0,0SEND_F0,0SEND_F0,0RECV_B0,0B0" SECOND_ROW, "0SEND_F0 is repeated");
    assert_rejected("0F0,0SEND_F0,0RECV_B0,0B0,0SEND_B0" SECOND_ROW, "there is no stage -1");
    assert_rejected("0F0,0SEND_F0,0RECV_B0,0B0" SECOND_ROW ",1SEND_F0", "there is no stage 2");
    assert_rejected("0F0,0SEND_F0,1RECV_F0,1F0,1B0,0B0", "stages 0 and 1 share a rank");
}
END_TEST

/* SCH-19 */
START_TEST(gathers_and_reductions_may_be_missing_but_not_inconsistent)
{
    assert_rejected("0UNSHARD,0F0,0UNSHARD,0B0", "column 3 (0UNSHARD): 0UNSHARD is repeated");
    assert_rejected("0F0,0B0,0RESHARD", "column 3 (0RESHARD): stage 0 is not gathered");
    assert_rejected("0UNSHARD,0F0,0B0,0RESHARD,0RESHARD", "column 5 (0RESHARD): stage 0 is not");
    assert_rejected("0UNSHARD,0F0,0RESHARD,0B0", "(0B0): stage 0 was resharded in column 3");
    assert_rejected("0F0,0I0,0REDUCE_GRAD,0W0", "0REDUCE_GRAD, in column 3, must come after 0W0");
    assert_rejected("0F0,0B0,0REDUCE_GRAD,0REDUCE_GRAD", "0REDUCE_GRAD is repeated");
    const char *bare = "0F0,0SEND_F0,0RECV_B0,0B0" SECOND_ROW;
    assert_table(lowered(parsed(bare)), bare);
    const char *late = "0F0,0UNSHARD,0RESHARD,0UNSHARD,0B0,0REDUCE_GRAD";
    assert_table(lowered(parsed(late)), late);
}
END_TEST

/* SCH-20 */
START_TEST(transfers_pair_by_their_order)
{
    assert_rejected("0F0,0F1,0SEND_F0,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
                    "1RECV_F1,1RECV_F0,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1",
                    "row 1, column 3 (0SEND_F0): is paired with row 2, column 1 (1RECV_F1), not "
                    "with 1RECV_F0");
    /* An activation and a gradient of one size, between one pair of ranks. */
    assert_rejected("0F0,0SEND_F0,2RECV_F0,2F0,2B0,0F1,0SEND_F1,2SEND_B0,0RECV_B0,0B0,2RECV_F1,2F1,"
                    "2B1,2SEND_B1,0RECV_B1,0B1\n"
                    "1RECV_F0,1F0,1SEND_F0,1RECV_B0,1RECV_F1,1B0,1SEND_B0,1F1,1SEND_F1,1RECV_B1,"
                    "1B1,1SEND_B1",
                    "(0SEND_F1): is paired with row 2, column 4 (1RECV_B0)");
}
END_TEST

/* SCH-21 */
START_TEST(a_deadlock_is_shown_as_its_cycle)
{
    assert_rejected("0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
                    "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1",
                    "deadlock: 2 ranks wait for each other in a cycle\n"
                    "  rank 0, at row 1, column 4 (0SEND_F1), waits for 1RECV_F1 on rank 1\n"
                    "  rank 1, at row 2, column 4 (1SEND_B0), waits for 0RECV_B0 on rank 0");
    /* Rank 0 is stuck too, but is no part of the cycle. */
    assert_rejected("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n2F1,2F0,2B0,2B1",
                    "cycle\n  rank 1, at row 2, column 2 (1B0), waits for 2B0 on rank 2\n"
                    "  rank 2, at row 3, column 1 (2F1), waits for 1F1 on rank 1");
    assert_rejected("0F0,0B0,0F1,0B1\n1F1,1B1,1F0,1I0,1W0", "waits for 1I0 on rank 1");

    char ring[1024] = "20F0,0F0,20B0,0B0";
    for (int rank = 1; rank < 20; rank++)
        (void)sprintf(ring + strlen(ring), "\n%dF0,%dB0", rank, rank);
    assert_rejected(ring, "deadlock: 20 ranks");
    assert_rejected(ring, "\n  and 8 more, back to rank 0");
}
END_TEST

/* SCH-22, SCH-23 */
START_TEST(a_rank_holds_its_next_three_stages)
{
    assert_table(lowered(generated("LoopedBFS", 1, 4, 1)),
                 "0UNSHARD,1UNSHARD,2UNSHARD,0F0,0RESHARD,3UNSHARD,1F0,2F0,3F0,3B0,3REDUCE_GRAD,"
                 "3RESHARD,0UNSHARD,2B0,2REDUCE_GRAD,2RESHARD,1B0,1REDUCE_GRAD,1RESHARD,0B0,"
                 "0REDUCE_GRAD,0RESHARD");
}
END_TEST

/* SCH-24, SCH-25 */
START_TEST(lowering_adds_only_what_a_schedule_lacks)
{
    const char *whole = "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD,0RESHARD\n"
                        "1UNSHARD,1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1RESHARD";
    assert_table(lowered(generated("1F1B", 2, 1, 1)), whole);
    assert_table(lowered(generated("GPipe", 2, 1, 1)), whole);
    assert_table(lowered(lowered(generated("GPipe", 2, 1, 1))), whole);
    assert_table(lowered(lowered(parsed("0F0,0B0"))), "0UNSHARD,0F0,0B0,0REDUCE_GRAD,0RESHARD");
    assert_table(lowered(parsed("0F0,0B0\n1UNSHARD,1F0,1B0")),
                 "0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD\n"
                 "1RECV_F0,1UNSHARD,1F0,1B0,1SEND_B0,1REDUCE_GRAD");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_stray_action_is_the_one_that_is_blamed);
    tcase_add_test(tests, nothing_is_repeated_or_missing);
    tcase_add_test(tests, an_action_follows_what_it_needs_from_its_row);
    tcase_add_test(tests, the_parts_of_an_overlap_are_independent);
    tcase_add_test(tests, written_transfers_are_complete_and_in_place);
    tcase_add_test(tests, gathers_and_reductions_may_be_missing_but_not_inconsistent);
    tcase_add_test(tests, transfers_pair_by_their_order);
    tcase_add_test(tests, a_deadlock_is_shown_as_its_cycle);
    tcase_add_test(tests, a_rank_holds_its_next_three_stages);
    tcase_add_test(tests, lowering_adds_only_what_a_schedule_lacks);
}
