stair_pytest(bench COMMAND_ONLY FILES test_counting.py)
stair_pytest(bench_contest SLOW FILES test_contest.py)
