// Compiles xxHash from its header, so that libstair needs no library for it.
#define XXH_STATIC_LINKING_ONLY
#define XXH_IMPLEMENTATION
#include <xxhash.h>
