find_library(STAIR_MINIZIP libminizip.a REQUIRED)
find_library(STAIR_ZLIB libz.a REQUIRED)
find_library(STAIR_JSON_C libjson-c.a REQUIRED)
stair_folder(frontend stair_ir stair_onnx_proto ${STAIR_MINIZIP} ${STAIR_ZLIB} ${STAIR_JSON_C})
# Debian's archives link into a shared library only when hidden, and a host process may hold other copies.
target_link_options(stair_frontend INTERFACE LINKER:--exclude-libs,libminizip.a:libz.a:libjson-c.a)
