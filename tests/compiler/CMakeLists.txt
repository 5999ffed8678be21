stair_pytest(compiler)
stair_unit_test(compiler_api_test Stair::compiler Stair::runtime pthread)
target_compile_definitions(compiler_api_test PRIVATE INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs"
                                                     OUTPUTS="${CMAKE_CURRENT_BINARY_DIR}")
