# Puts text files into a program. stair_embed(TARGET FILE...) makes, for each page.css, a file page.css.inc that holds
# its bytes and a NUL as an initialiser list.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1,\n" bytes "${digits}")
  file(WRITE ${OUTPUT} "${bytes}0\n")
  return()
endif()

function(stair_embed target)
  set(folder ${PROJECT_BINARY_DIR}/generated/${target})
  foreach(file ${ARGN})
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    add_custom_command(OUTPUT ${folder}/${name}.inc DEPENDS ${file} VERBATIM
                       COMMAND ${CMAKE_COMMAND} -DINPUT=${file} -DOUTPUT=${folder}/${name}.inc
                               -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
    list(APPEND outputs ${folder}/${name}.inc)
  endforeach()
  add_custom_target(${target}_embedded DEPENDS ${outputs})
  add_dependencies(${target} ${target}_embedded)
  add_dependencies(stair_generated ${target}_embedded)
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()
