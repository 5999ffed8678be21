# A program that is built with no sanitizer cannot link the libraries of a build that has one.
if(NOT STAIR_SANITIZE)
  stair_pytest(package FILES test_package.py COMMAND_ONLY)
endif()
stair_pytest(object FILES test_object.py COMMAND_ONLY)
