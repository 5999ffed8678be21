stair_pytest(cli COMMAND_ONLY PARALLEL)
