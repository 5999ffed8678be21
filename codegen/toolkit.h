// Finds the two files that Stair takes from NVIDIA's toolkit.
#ifndef STAIR_CODEGEN_TOOLKIT_H
#define STAIR_CODEGEN_TOOLKIT_H

#include "support/arena.h"
#include "support/error.h"

enum tool { TOOL_PTXAS, TOOL_LIBDEVICE };

// The caller's own toolkits, which come before the usual places.
typedef VECTOR(const char *) toolkit_folders;

// Returns the path, or NULL with a message that says where Stair looked and how to install the tool.
const char *toolkit_find(enum tool tool, const toolkit_folders *first, struct arena *arena, struct error *error);

#endif
