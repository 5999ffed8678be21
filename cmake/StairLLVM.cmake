# Finds LLVM 22, or says how to get it.

find_program(STAIR_LLVM_CONFIG NAMES llvm-config-22 llvm-config DOC "llvm-config of LLVM 22"
             HINTS /usr/lib/llvm-22/bin $ENV{CONDA_PREFIX}/bin)

function(stair_refuse_llvm finding)
  unset(STAIR_LLVM_CONFIG CACHE)
  message(FATAL_ERROR "Stair builds with LLVM 22 and its NVPTX target, but ${finding}. Get it in one of these ways:\n"
                      "  apt-get install llvm-22-dev\n"
                      "  conda install -c conda-forge llvmdev=22\n"
                      "scripts/setup does the first, and the second needs its environment active. "
                      "For one that is elsewhere, pass -DSTAIR_LLVM_CONFIG=/path/to/llvm-config, or to pip, "
                      "-C cmake.define.STAIR_LLVM_CONFIG=/path/to/llvm-config.")
endfunction()

function(stair_ask_llvm variable)
  execute_process(COMMAND ${STAIR_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer RESULT_VARIABLE failure)
  if(failure)
    list(JOIN ARGN " " question)
    stair_refuse_llvm("`${STAIR_LLVM_CONFIG} ${question}` failed")
  endif()
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

if(NOT STAIR_LLVM_CONFIG)
  stair_refuse_llvm("there is no llvm-config")
endif()
stair_ask_llvm(llvm_version --version)
stair_ask_llvm(llvm_targets --targets-built)
if(NOT llvm_version MATCHES "^22\\.")
  stair_refuse_llvm("${STAIR_LLVM_CONFIG} is version ${llvm_version}")
elseif(NOT "NVPTX" IN_LIST llvm_targets)
  stair_refuse_llvm("${STAIR_LLVM_CONFIG} was built without that target")
endif()
