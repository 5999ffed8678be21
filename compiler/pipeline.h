// What the rest of the compiler may ask of the pipeline.
#ifndef STAIR_COMPILER_PIPELINE_H
#define STAIR_COMPILER_PIPELINE_H

#include "compiler/options.h"

// As stair_compiler_compile, with the artifact going to an open descriptor, which it closes.
stair_status pipeline_compile_to(struct stair_compiler *compiler, const char *model, int descriptor);

#endif
