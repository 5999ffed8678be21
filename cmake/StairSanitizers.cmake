# Builds under a sanitizer. Sets STAIR_TEST_ENVIRONMENT for every test, and STAIR_PRELOAD for the tests that load our
# libraries into an uninstrumented Python.

set(STAIR_SANITIZE "" CACHE STRING "address (with UBSan and libFuzzer's coverage) or thread; needs clang")
set(STAIR_TEST_ENVIRONMENT STAIR_BUILD=${PROJECT_BINARY_DIR})
if(NOT STAIR_SANITIZE)
  return()
elseif(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "STAIR_SANITIZE needs clang: pass -DCMAKE_C_COMPILER=clang-22.")
elseif(STAIR_SANITIZE STREQUAL "address")
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all)
  set(runtime asan)
elseif(STAIR_SANITIZE STREQUAL "thread")
  set(flags -fsanitize=thread)
  set(runtime tsan)
else()
  message(FATAL_ERROR "STAIR_SANITIZE is '${STAIR_SANITIZE}', not address or thread.")
endif()

execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libclang_rt.${runtime}-${CMAKE_SYSTEM_PROCESSOR}.so
                OUTPUT_VARIABLE STAIR_PRELOAD OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET STAIR_PRELOAD PARENT_PATH runtime_folder)
add_compile_options(${flags} -O1 -fno-omit-frame-pointer)
# The shared runtime lets the libraries link with no undefined symbol.
add_link_options(${flags} -shared-libsan LINKER:-rpath,${runtime_folder})
if(STAIR_SANITIZE STREQUAL "address")
  # Tracing comparisons as well would slow the emulator several times over.
  add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)
endif()

# A finding must not pass for the status 1 that bad input gets, and a huge request must fail as malloc's does.
list(APPEND STAIR_TEST_ENVIRONMENT ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1
     UBSAN_OPTIONS=exitcode=99:print_stacktrace=1 TSAN_OPTIONS=exitcode=99:halt_on_error=1)
