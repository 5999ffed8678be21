stair_pytest(page COMMAND_ONLY SAMPLE 4)
