stair_pytest(toolchain COMMAND_ONLY SLOW)
