# The functions that register tests with ctest. Tests labelled `full` are the long runs of `scripts/test --full`.

find_path(STAIR_LLVM_TOOLS FileCheck HINTS /usr/lib/llvm-22/bin DOC "The folder that holds FileCheck")

# Declares the cmocka test NAME from NAME.c. Further arguments are the libraries under test.
function(stair_unit_test name)
  add_executable(${name} ${name}.c)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE cmocka ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# Registers pytest on the current folder, or on its FILES, as the test NAME. With FULL, the tests there that are marked
# `full` are registered too, as NAME_full.
function(stair_pytest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg FULL "" FILES)
  if(NOT arg_FILES)
    set(arg_FILES .)
  endif()
  set(pytest ${STAIR_PYTHON} -m pytest -q -p no:cacheprovider ${arg_FILES})
  set(tests ${name})
  add_test(NAME ${name} COMMAND ${pytest} -m "not full")
  if(arg_FULL)
    add_test(NAME ${name}_full COMMAND ${pytest} -m full CONFIGURATIONS full)
    set_tests_properties(${name}_full PROPERTIES LABELS full)
    list(APPEND tests ${name}_full)
  endif()
  set_tests_properties(${tests} PROPERTIES WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} TIMEOUT 7200
                       ENVIRONMENT "STAIR_BUILD=${PROJECT_BINARY_DIR}")
endfunction()

# Registers lit on the `.sir` files under the current folder as the test NAME.
function(stair_lit name)
  add_test(NAME ${name} COMMAND ${STAIR_PYTHON} -c "from lit.main import main; main()" --succinct --verbose
                                --no-progress-bar --path ${STAIR_LLVM_TOOLS} ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "STAIR_BUILD=${PROJECT_BINARY_DIR}")
endfunction()
