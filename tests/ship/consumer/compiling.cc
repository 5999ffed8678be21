// Compiles the model at argv[1] to argv[2], loads the result from memory, and prints the name of its first output.
#include <stair/compiler.h>

#include <stdio.h>

int main(int, char **argv) {
    static char bytes[1 << 20];
    stair_compiler *compiler = nullptr;
    stair_model *model = nullptr;
    if (stair_compiler_create(&compiler) || stair_compiler_set_dimension(compiler, "batch", 2, 2, -1) ||
        stair_compiler_set_option(compiler, "codegen.cubin", "0") || stair_compiler_compile(compiler, argv[1], argv[2]))
        return fputs(stair_compiler_error(compiler), stderr), 1;
    size_t size = fread(bytes, 1, sizeof bytes, fopen(argv[2], "rb"));
    if (stair_model_load_bytes(nullptr, bytes, size, &model))
        return fputs(stair_last_error(), stderr), 1;
    puts(stair_tensor_name(stair_model_output(model, 0)));
}
