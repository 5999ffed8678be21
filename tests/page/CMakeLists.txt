stair_pytest(page COMMAND_ONLY FULL SAMPLE 2)
