stair_pytest(cases FILES test_cases.py COMMAND_ONLY SLOW)
stair_pytest(cases_exports FILES test_exports.py COMMAND_ONLY PARALLEL SLOW FULL)
