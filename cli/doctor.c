// `stair doctor`: what Stair finds on this machine, and how to mend what it does not.
#include "cli/command.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

// CUDA versions as the driver counts them, 1000 * major + 10 * minor.
enum { OLDEST_CUDA = 12000, BLACKWELL_CUDA = 12080, OLDEST_CAPABILITY = 75, MOST_GPUS = 64 };

struct doctor {
    struct arena *arena;
    stair_compiler *compiler;
    int driver_version;
    // The first GPU that Stair can use, else the emulator.
    stair_device *device;
    bool has_failed;
};

static void say(const char *subject, const char *text) {
    for (const char *line = text; *line; subject = "") {
        size_t length = strcspn(line, "\n");
        report_result("%-10s %.*s", subject, (int)length, line);
        line += length + (line[length] != '\0');
    }
}

static void say_failure(struct doctor *doctor, const char *subject, const char *text) {
    say(subject, arena_format(doctor->arena, "FAILED: %s", text));
    doctor->has_failed = true;
}

static const char *version_text(struct doctor *doctor, int version) {
    return arena_format(doctor->arena, "%d.%d", version / 1000, version % 1000 / 10);
}

static void examine_driver(struct doctor *doctor) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    PFN_cuDriverGetVersion_v2020 get_version =
        library ? (PFN_cuDriverGetVersion_v2020)dlsym(library, "cuDriverGetVersion") : NULL;
    if (!get_version) {
        say("driver", arena_format(doctor->arena, "not found (%s)", dlerror()));
        say("", "Compiling and the emulator need none. To use a GPU, install NVIDIA's driver, 525 or later;\n"
                "start a container with --gpus all.");
        return;
    }
    get_version(&doctor->driver_version);
    say("driver", arena_format(doctor->arena, "for CUDA %s", version_text(doctor, doctor->driver_version)));
    if (doctor->driver_version < OLDEST_CUDA)
        say("", "That is too old to use a GPU: upgrade NVIDIA's driver to 525 or later.");
}

static void examine_gpus(struct doctor *doctor) {
    int count = 0;
    for (stair_device *gpu = NULL; doctor->driver_version >= OLDEST_CUDA && count < MOST_GPUS; count++) {
        if (stair_device_create(arena_format(doctor->arena, "cuda:%d", count), 0, &gpu) != STAIR_OK)
            break;
        int capability = stair_device_capability(gpu);
        say("GPU", arena_format(doctor->arena, "cuda:%d is %s, sm_%d", count, stair_device_name(gpu), capability));
        if (capability < OLDEST_CAPABILITY)
            say("", "Stair needs sm_75 or later; pass --device emu.");
        if (!doctor->device && capability >= OLDEST_CAPABILITY)
            doctor->device = gpu;
        else
            stair_device_destroy(gpu);
    }
    if (count == 0 && doctor->driver_version >= OLDEST_CUDA)
        say("GPU",
            arena_format(doctor->arena, "none: %s\nLook at nvidia-smi and CUDA_VISIBLE_DEVICES.", stair_last_error()));
    else if (count == 0)
        say("GPU", "none, so models run on the emulator");
}

static void examine_emulator(struct doctor *doctor) {
    stair_device *emulator = NULL;
    if (stair_device_create("emu", 0, &emulator) == STAIR_OK)
        say("emulator", "found");
    else
        say_failure(doctor, "emulator", stair_last_error());
    if (doctor->device)
        stair_device_destroy(emulator);
    else
        doctor->device = emulator;
}

// Returns 0 if the program does not say.
static int ask_version(const char *ptxas) {
    const char *const arguments[] = {ptxas, "--version", NULL};
    char text[1024] = "";
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    int file = memfd_create("version", MFD_CLOEXEC);
    if (file >= 0 && posix_spawn_file_actions_init(&actions) == 0) {
        if (posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO) == 0 &&
            posix_spawn(&child, ptxas, &actions, NULL, (char *const *)arguments, environ) == 0)
            waitpid(child, NULL, 0);
        posix_spawn_file_actions_destroy(&actions);
    }
    const char *release = file >= 0 && pread(file, text, sizeof text - 1, 0) > 0 ? strstr(text, "release ") : NULL;
    if (file >= 0)
        close(file);
    char *end = NULL;
    long major = release ? strtol(release + strlen("release "), &end, 10) : 0;
    return major > 0 && major < 1000 && *end == '.' ? (int)(1000 * major + 10 * (strtol(end + 1, NULL, 10) % 100)) : 0;
}

static const char *find_tool(struct doctor *doctor, const char *tool) {
    const char *path = NULL;
    if (stair_compiler_find_tool(doctor->compiler, tool, &path) != STAIR_OK)
        say_failure(doctor, tool, stair_compiler_error(doctor->compiler));
    return path;
}

static void examine_ptxas(struct doctor *doctor) {
    static const char cure[] = "Run `pip install nvidia-cuda-nvcc-cu12`, and set STAIR_PTXAS to its bin/ptxas.";
    const char *path = find_tool(doctor, "ptxas");
    if (!path)
        return;
    int version = ask_version(path);
    const char *found = version ? arena_format(doctor->arena, "%s, version %s", path, version_text(doctor, version))
                                : arena_format(doctor->arena, "%s, of no known version", path);
    if (version < OLDEST_CUDA) {
        say_failure(doctor, "ptxas", arena_format(doctor->arena, "%s; Stair needs 12.0 or later.\n%s", found, cure));
        return;
    }
    say("ptxas", found);
    if (version < BLACKWELL_CUDA)
        say("", arena_format(doctor->arena, "sm_100 and sm_120 need 12.8 or later.\n%s", cure));
    else if (doctor->driver_version >= OLDEST_CUDA && version / 1000 > doctor->driver_version / 1000)
        say("", arena_format(doctor->arena,
                             "This driver cannot load its cubins, so it compiles the PTX at each load.\n%s", cure));
}

static const char *run_trial(struct doctor *doctor, const char *artifact) {
    float x[] = {-1.5F, 0, 0.25F, 2}, y = 0;
    struct host_tensor input = {"x", DTYPE_F32, 1, {COUNT_OF(x)}, (unsigned char *)x, COUNT_OF(x), sizeof x};
    struct host_tensor *outputs = NULL;
    struct error error = {0};
    stair_model *model = NULL;
    if (stair_model_load(doctor->device, artifact, &model) != STAIR_OK)
        return stair_last_error();
    stair_status status = command_execute(doctor->arena, model, &input, &outputs, &error);
    stair_model_destroy(model);
    if (status != STAIR_OK)
        return arena_string(doctor->arena, error.message);
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        memcpy(&y, outputs->data + i * sizeof y, sizeof y);
        if (!(fabsf(y - erff(x[i])) < 1e-6F))
            return arena_format(doctor->arena, "erf(%g) came out as %g", x[i], y);
    }
    return NULL;
}

// Returns what went wrong, or NULL. The kernel calls libdevice, so it needs every tool.
static const char *try_a_model(struct doctor *doctor) {
    static const char text[] = "stair.ir 1\nlevel graph\nmain {\n%0 = input : tensor<f32, [4]> {name = \"x\"}\n"
                               "%1 = erf %0 : tensor<f32, [4]>\noutput %1 {name = \"y\"}\n}\n";
    const char *scratch = getenv("TMPDIR"), *failure = NULL;
    char *folder = arena_string(doctor->arena,
                                arena_format(doctor->arena, "%s/stair-XXXXXX", scratch && *scratch ? scratch : "/tmp"));
    if (!mkdtemp(folder))
        return arena_format(doctor->arena, "cannot make %s: %s; set TMPDIR", folder, strerror(errno));
    const char *source = arena_format(doctor->arena, "%s/trial.sir", folder);
    const char *artifact = arena_format(doctor->arena, "%s/trial.stair", folder);
    struct error error = {0};
    if (!file_write(source, text, strlen(text), &error))
        failure = arena_string(doctor->arena, error.message);
    else if (stair_compiler_set_capability(doctor->compiler, stair_device_capability(doctor->device)) != STAIR_OK ||
             stair_compiler_compile(doctor->compiler, source, artifact) != STAIR_OK)
        failure = stair_compiler_error(doctor->compiler);
    else
        failure = run_trial(doctor, artifact);
    unlink(source);
    unlink(artifact);
    rmdir(folder);
    return failure;
}

enum exit_status command_doctor(const struct invocation *invocation) {
    struct doctor doctor = {invocation->arena};
    if (stair_compiler_create(&doctor.compiler) != STAIR_OK)
        return report_error("out of memory");
    say("stair", stair_version());
    examine_driver(&doctor);
    examine_gpus(&doctor);
    examine_emulator(&doctor);
    examine_ptxas(&doctor);
    const char *libdevice = find_tool(&doctor, "libdevice");
    if (libdevice)
        say("libdevice", libdevice);
    const char *failure = doctor.has_failed ? NULL : try_a_model(&doctor);
    if (failure)
        say_failure(&doctor, "trial", failure);
    else if (!doctor.has_failed)
        say("trial",
            arena_format(doctor.arena, "a small model compiled, and ran right on %s",
                         stair_device_is_emulator(doctor.device) ? "the emulator" : stair_device_name(doctor.device)));
    stair_device_destroy(doctor.device);
    stair_compiler_destroy(doctor.compiler);
    return doctor.has_failed ? EXIT_FAILED : EXIT_DONE;
}
