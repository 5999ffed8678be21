add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE Stair::runtime_static)
