// Finds the two files that Stair takes from NVIDIA's toolkit.
#ifndef STAIR_CODEGEN_TOOLKIT_H
#define STAIR_CODEGEN_TOOLKIT_H

#include "support/error.h"

enum tool { TOOL_PTXAS, TOOL_LIBDEVICE };

// Returns the path, or NULL with a message that says where Stair looked and how to install the tool.
const char *toolkit_find(enum tool tool, struct arena *arena, struct error *error);

#endif
