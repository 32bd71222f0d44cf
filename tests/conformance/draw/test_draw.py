"""The search for cases, and the measure of the suite (CNF-58)."""

import unittest
from random import Random

from conditions import Conditions, Fact, condition_of
from costs import seconds
from draw import MEASURED, ROOT, ROWS, Operation, choose, missing_floors, row_of
from launches import AXES, Launch

OPERATIONS = {op: Operation(op, ROOT / "fixtures") for op in AXES}


class Draw(unittest.TestCase):
    def test_each_fact_of_a_condition_must_hold(self) -> None:
        condition = (
            Fact("profile", "is", "fast"),
            Fact("RT", "reaches", 8192),
            Fact("N", "has a tail after tiles of", 128),
            Fact("K", "stays within", 1024),
        )
        meets = Launch("linear", (2, 4096, 1024, 136), "bf16", "fast")
        conditions = Conditions([condition[:1], condition])
        self.assertEqual(conditions.met_by(meets), 0b11)
        self.assertEqual(conditions.met_by(meets._replace(profile="exact")), 0)
        for change in ({"T": 4095}, {"N": 256}, {"N": 72}, {"K": 1025}):
            self.assertEqual(conditions.met_by(meets.resized(**change)), 0b01)

    def test_values_that_hide_faults_stand_only_for_themselves(self) -> None:
        random = Random(1)
        launch = Launch("linear_grad_input", (2, 4096, 1024, 512), "f32", "fast")
        conditions = Conditions([condition_of(random, launch) for _ in range(100)])
        self.assertEqual(conditions.met_by(launch), conditions.all)
        self.assertEqual(conditions.met_by(launch._replace(values="no_dy")), 0)

    def test_each_row_is_read_back_from_its_case(self) -> None:
        cases = {
            " ".join(launch.words()[:4]) + launch.values + str(launch.option)
            for operation in OPERATIONS.values()
            for launch in operation.launches
        }
        for row in map(str.split, ROWS.read_text().splitlines()):
            values = "".join(word for word in row[5:] if word in OPERATIONS[row[0]].values)
            option = bool({"bias", "padded", "back", "normalised", "other_options"} & set(row))
            self.assertIn(" ".join(row[:4]) + values + str(option), cases)

    def test_the_search_meets_conditions_that_it_has_not_seen(self) -> None:
        operation = Operation("swiglu", ROOT / "fixtures")
        operation.launches = []
        chosen = choose([operation], 1)
        self.assertLess(len(operation.unmet("measure", MEASURED)), 0.5 * MEASURED)
        self.assertLess(sum(map(seconds, chosen)), 5)
        self.assertEqual(len(set(map(row_of, chosen))), len(chosen))

    def test_every_floor_is_among_the_cases(self) -> None:
        for operation in OPERATIONS.values():
            self.assertEqual(missing_floors(operation), [])

    def test_no_operation_is_left_behind(self) -> None:
        for op, operation in OPERATIONS.items():
            with self.subTest(op):
                self.assertLess(len(operation.unmet("measure", MEASURED)), 0.45 * MEASURED)


if __name__ == "__main__":
    unittest.main()
