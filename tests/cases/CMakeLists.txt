stair_pytest(cases COMMAND_ONLY SLOW)
