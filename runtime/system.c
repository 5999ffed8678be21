// Finds and opens the driver and the emulator on Linux.
#include "runtime/system.h"

#include "support/file.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char emulator_name[] = "libstair_emu.so";

static void *open_library(const char *path) {
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the only outside part is the program's own folder.
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

void *system_open_driver(struct error *error) {
    void *library = open_library("libcuda.so.1");
    if (!library)
        error_set(error, "no NVIDIA driver was found (%s)", dlerror());
    return library;
}

static bool find_beside(char *path, const char *neighbour, const char *step) {
    const char *slash = neighbour ? strrchr(neighbour, '/') : NULL;
    if (!slash)
        return false;
    int length = snprintf(path, FILE_PATH_BYTES, "%.*s/%s%s", (int)(slash - neighbour), neighbour, step, emulator_name);
    return length < FILE_PATH_BYTES && file_exists(path);
}

void *system_open_emulator(struct error *error) {
    char executable[FILE_PATH_BYTES] = "", path[FILE_PATH_BYTES];
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) < 0)
        executable[0] = '\0';
    Dl_info self = {0};
    dladdr(emulator_name, &self);
    bool is_near = find_beside(path, self.dli_fname, "") || find_beside(path, executable, "") ||
                   find_beside(path, executable, "../lib/");
    void *library = open_library(is_near ? path : emulator_name);
    if (!library)
        error_set(error, "cannot load the emulator (%s); put %s beside libstair or the program, or on LD_LIBRARY_PATH",
                  dlerror(), emulator_name);
    return library;
}

system_function *system_find(void *library, const char *name) {
    return (system_function *)dlsym(library, name);
}
