stair_unit_test(evaluate_test stair_ir m)
