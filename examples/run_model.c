// Runs a compiled model from C, with libstair alone.
//
//   run_model MODEL.stair INPUT...
//
// Each INPUT is a file of raw, row-major elements, as numpy.ndarray.tofile writes; the model's input shapes must be
// fixed. For each f32 output it prints the largest element, which for a classifier is the class.
#include <stair/runtime.h>

#include <stdio.h>
#include <stdlib.h>

static void check(stair_status status) {
    if (status == STAIR_OK)
        return;
    fprintf(stderr, "run_model: %s\n", stair_last_error());
    exit(1);
}

static void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes + 1);
    if (!memory) {
        fprintf(stderr, "run_model: out of memory\n");
        exit(1);
    }
    return memory;
}

static void *read_file(const char *path, size_t bytes) {
    void *data = allocate(bytes);
    FILE *file = fopen(path, "rb");
    if (!file || fread(data, 1, bytes + 1, file) != bytes) {
        fprintf(stderr, "run_model: %s must be a file of %zu bytes\n", path, bytes);
        exit(1);
    }
    fclose(file);
    return data;
}

static void *set_input(stair_executor *executor, int index, const stair_tensor_info *input, const char *path) {
    const int64_t *shape = stair_tensor_shape(input);
    size_t count = 1;
    for (int axis = 0; axis < stair_tensor_rank(input); axis++) {
        if (shape[axis] < 0) {
            fprintf(stderr, "run_model: the shape of %s is not fixed\n", stair_tensor_name(input));
            exit(1);
        }
        count *= (size_t)shape[axis];
    }
    void *data = read_file(path, stair_dtype_bytes(stair_tensor_dtype(input), count));
    check(stair_executor_set_input(executor, index, stair_tensor_dtype(input), stair_tensor_rank(input), shape, data,
                                   STAIR_HOST));
    return data;
}

static void print_largest(const stair_tensor_info *output, const float *values, size_t count) {
    size_t largest = 0;
    for (size_t i = 1; i < count; i++)
        largest = values[i] > values[largest] ? i : largest;
    printf("%s: element %zu of %zu is the largest, %.6g\n", stair_tensor_name(output), largest, count, values[largest]);
}

int main(int count, char **arguments) {
    if (count < 2) {
        fprintf(stderr, "usage: run_model MODEL.stair INPUT...\n");
        return 2;
    }
    stair_device *device = NULL;
    stair_model *model = NULL;
    stair_executor *executor = NULL;
    check(stair_device_create("auto", 0, &device));
    check(stair_model_load(device, arguments[1], &model));
    check(stair_executor_create(model, &executor));
    int inputs = stair_model_input_count(model), outputs = stair_model_output_count(model);
    if (count - 2 != inputs) {
        fprintf(stderr, "run_model: the model takes %d inputs\n", inputs);
        exit(2);
    }

    void **data = (void **)allocate((size_t)(inputs + outputs) * sizeof *data);
    size_t bytes = 0;
    for (int i = 0; i < inputs; i++)
        data[i] = set_input(executor, i, stair_model_input(model, i), arguments[2 + i]);
    for (int i = 0; i < outputs; i++) {
        check(stair_executor_output_shape(executor, i, NULL, &bytes));
        data[inputs + i] = allocate(bytes);
        check(stair_executor_set_output(executor, i, data[inputs + i], bytes, STAIR_HOST));
    }

    check(stair_executor_run(executor));

    for (int i = 0; i < outputs; i++) {
        const stair_tensor_info *output = stair_model_output(model, i);
        // Where the data decides a size, this is less than the memory that the output needed.
        check(stair_executor_result_shape(executor, i, NULL, &bytes));
        if (stair_tensor_dtype(output) == STAIR_F32 && bytes > 0)
            print_largest(output, data[inputs + i], bytes / sizeof(float));
    }
    for (int i = 0; i < inputs + outputs; i++)
        free(data[i]);
    free((void *)data);
    stair_executor_destroy(executor);
    stair_model_destroy(model);
    stair_device_destroy(device);
    return 0;
}
