# A program that is built with no sanitizer cannot link the libraries of a build that has one.
if(NOT STAIR_SANITIZE)
  stair_pytest(package FILES test_package.py COMMAND_ONLY)
endif()
stair_pytest(object FILES test_object.py COMMAND_ONLY)

# Only so that clang-tidy, which runs before `stair` is built, can read the consumer.
file(CONFIGURE OUTPUT dense.h CONTENT "#include <stair/runtime.h>
stair_status dense_artifact_load(const stair_device *device, stair_model **model);\n")
add_library(linted_consumer OBJECT EXCLUDE_FROM_ALL consumer/embedded.c)
target_include_directories(linted_consumer SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/include)
