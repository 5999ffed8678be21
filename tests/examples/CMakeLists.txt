stair_pytest(examples COMMAND_ONLY SLOW)
