// Checks that files are read whole, and written whole or not at all.
#include "support/file.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static char folder[32];
static struct error error;

// Each test starts in a new folder that holds the file "model", which reads "old".
static int enter_folder(void **state) {
    (void)state;
    error = (struct error){0};
    (void)snprintf(folder, sizeof folder, "/tmp/stair-file-XXXXXX");
    return !mkdtemp(folder) || chdir(folder) != 0 || !file_write("model", "old", 3, &error);
}

// Fails if anything else was left there.
static int leave_folder(void **state) {
    (void)state;
    return unlink("model") != 0 || chdir("/") != 0 || rmdir(folder) != 0;
}

static void assert_content(const char *path, const char *expected, size_t size) {
    struct mapped_file file;
    assert_true(file_map(&file, path, &error));
    assert_int_equal(file.size, size);
    file_drop_pages(&file, 0, SIZE_MAX);
    assert_memory_equal(file.bytes, expected, size);
    file_unmap(&file);
}

static void output_appears_on_commit(void **state) {
    (void)state;
    struct output_file output;
    assert_true(output_open(&output, "model", &error) && output_write(&output, "new", 3, &error));
    assert_true(output_align(&output, 8, &error));
    assert_content("model", "old", 3);
    assert_true(output_commit(&output, &error));
    assert_content("model", "new\0\0\0\0", 8);
}

static void a_discarded_output_leaves_nothing(void **state) {
    (void)state;
    struct output_file output;
    assert_true(output_open(&output, "model", &error) && output_write(&output, "new", 3, &error));
    output_discard(&output);
    assert_content("model", "old", 3);
}

static void a_failed_write_keeps_the_old_file(void **state) {
    (void)state;
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, limit.rlim_max}), 0);
    bool is_written = file_write("model", "too long", 8, &error);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_false(is_written);
    assert_non_null(strstr(error.message, "cannot write 'model'"));
    assert_content("model", "old", 3);
}

static void a_link_and_permissions_survive(void **state) {
    (void)state;
    struct stat status;
    assert_true(symlink("model", "link") == 0 && chmod("model", 0640) == 0);
    assert_true(file_write("link", "", 0, &error));
    assert_int_equal(unlink("link"), 0);
    assert_content("model", "", 0);
    assert_true(stat("model", &status) == 0 && (status.st_mode & 0777) == 0640);
}

static void a_pipe_is_read_to_its_end(void **state) {
    (void)state;
    static char bytes[300000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 101);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    pid_t writer = fork();
    if (writer == 0)
        _exit(!file_write("pipe", bytes, sizeof bytes, &error));
    assert_content("pipe", bytes, sizeof bytes);
    int status = -1;
    assert_true(waitpid(writer, &status, 0) == writer && status == 0 && unlink("pipe") == 0);
}

static void errors_name_the_file(void **state) {
    (void)state;
    struct mapped_file file;
    assert_false(file_map(&file, "absent", &error));
    assert_string_equal(error.message, "cannot open 'absent': No such file or directory");
    error.failed = false;
    assert_false(file_map(&file, ".", &error));
    assert_string_equal(error.message, "cannot read '.': Is a directory");
    error.failed = false;
    assert_false(file_make_folder("model/inside", &error));
    assert_string_equal(error.message, "cannot create the folder 'model/inside': Not a directory");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(output_appears_on_commit),          IN_FOLDER(a_discarded_output_leaves_nothing),
        IN_FOLDER(a_failed_write_keeps_the_old_file), IN_FOLDER(a_link_and_permissions_survive),
        IN_FOLDER(a_pipe_is_read_to_its_end),         IN_FOLDER(errors_name_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
