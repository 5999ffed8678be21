stair_pytest(conformance FULL PARALLEL COMMAND_ONLY SAMPLE 2)
