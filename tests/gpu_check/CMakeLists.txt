# A sanitized build needs libraries that a bundle does not carry.
if(NOT STAIR_SANITIZE)
  stair_pytest(gpu_check_rehearsal FULL)
endif()
