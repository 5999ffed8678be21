# Names at once all the system packages that are missing, since scripts/setup has not prepared a `pip install`.

function(stair_require_packages)
  set(missing "")
  foreach(entry protoc-c=protobuf-c-compiler libprotobuf-c.a=libprotobuf-c-dev libjson-c.a=libjson-c-dev
                libminizip.a=libminizip-dev xxhash.h=libxxhash-dev libzstd.a=libzstd-dev libz.a=zlib1g-dev)
    string(REPLACE "=" ";" entry ${entry})
    list(POP_FRONT entry file package)
    unset(found)
    if(file MATCHES "\\.a$")
      find_library(found ${file} NO_CACHE)
    elseif(file MATCHES "\\.h$")
      find_file(found ${file} NO_CACHE)
    else()
      find_program(found ${file} NO_CACHE)
    endif()
    if(NOT found)
      string(APPEND missing " ${package}")
    endif()
  endforeach()
  if(missing)
    message(FATAL_ERROR "Stair needs system packages that are not installed. On Debian or Ubuntu:\n"
                        "  apt-get install${missing}")
  endif()
endfunction()

stair_require_packages()
