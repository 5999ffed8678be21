# Turns the installed tree into the wheel's. pyproject.toml has the rest.

# A wheel cannot hold a link, and a copy would double its size. The linker reads a one-line script just as well.
install(CODE [[
  file(GLOB links "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/*.so")
  foreach(link ${links})
    if(IS_SYMLINK "${link}")
      file(READ_SYMLINK "${link}" library)
      file(REMOVE "${link}")
      file(WRITE "${link}" "INPUT(${library})\n")
    endif()
  endforeach()
]])
