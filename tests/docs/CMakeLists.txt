stair_pytest(docs COMMAND_ONLY)
