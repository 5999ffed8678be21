# A wheel is made of an ordinary build.
if(NOT STAIR_SANITIZE AND NOT STAIR_SHARED_LLVM)
  stair_pytest(wheel FULL)
endif()
