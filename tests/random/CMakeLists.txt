stair_pytest(random_generator FILES test_generator.py COMMAND_ONLY SLOW)
stair_pytest(random_graphs FILES test_graphs.py COMMAND_ONLY PARALLEL SAMPLE 10 FULL)
stair_pytest(random_empty_dimension FILES test_empty_dimension.py COMMAND_ONLY)
stair_pytest(random_tool FILES test_tool.py SLOW)
