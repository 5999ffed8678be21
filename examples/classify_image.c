// Classifies a photograph with a pretrained ResNet, from C, with libstair alone.
//
//   python examples/export_resnet.py resnet
//   stair compile resnet/resnet18.onnx --precision f16 -o resnet/resnet18.stair
//   classify_image resnet/resnet18.stair resnet/labels.txt photo.ppm [DEVICE]
//
// The photograph is a binary PPM, which most image tools write: `magick photo.jpg photo.ppm`.
#include <stair/runtime.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 3, LONGEST_SIDE = 1 << 15, MOST_BYTES = 1 << 30, SHOWN = 5 };

// How timm prepares images for these weights: the middle 95% of the shorter side, and ImageNet's statistics.
static const double crop_share = 0.95;
static const double means[CHANNELS] = {0.485, 0.456, 0.406}, deviations[CHANNELS] = {0.229, 0.224, 0.225};

struct photo {
    int width, height, brightest;
    unsigned char *pixels; // Row by row, with red, green and blue together.
};

static _Noreturn void fail(const char *subject, const char *problem) {
    fprintf(stderr, "classify_image: %s%s%s\n", subject, *problem ? ": " : "", problem);
    exit(1);
}

static void check(stair_status status) {
    if (status != STAIR_OK)
        fail(stair_last_error(), "");
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        fail("out of memory", "");
    return memory;
}

static FILE *open_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        fail(path, "cannot open it");
    return file;
}

static bool is_space(int next) {
    return next == ' ' || next == '\t' || next == '\r' || next == '\n';
}

// Reads a number of a PPM header, and the one space after it. Returns 0 for anything else, or for more than `most`.
static int read_number(FILE *file, int most) {
    int next = fgetc(file), number = 0;
    for (bool in_comment = false; next != EOF && (in_comment || is_space(next) || next == '#'); next = fgetc(file))
        in_comment = next == '#' || (in_comment && next != '\n');
    for (; next >= '0' && next <= '9' && number <= most; next = fgetc(file))
        number = 10 * number + next - '0';
    return is_space(next) && number <= most ? number : 0;
}

static struct photo read_photo(const char *path) {
    FILE *file = open_file(path);
    char magic[2];
    struct photo photo = {0};
    bool is_ppm = fread(magic, 1, 2, file) == 2 && !memcmp(magic, "P6", 2);
    photo.width = is_ppm ? read_number(file, LONGEST_SIDE) : 0;
    photo.height = photo.width ? read_number(file, LONGEST_SIDE) : 0;
    photo.brightest = photo.height ? read_number(file, 255) : 0;
    if (!photo.brightest)
        fail(path, "it is not a binary PPM image (P6) with 8 bits to a channel");
    size_t bytes = (size_t)photo.width * (size_t)photo.height * CHANNELS;
    if (bytes > MOST_BYTES)
        fail(path, "the image takes over 1 GB");
    photo.pixels = allocate(1, bytes);
    if (fread(photo.pixels, 1, bytes, file) != bytes)
        fail(path, "the image is cut short");
    fclose(file);
    return photo;
}

// The Catmull-Rom spline, which is the usual bicubic filter.
static double cubic(double distance) {
    double x = fabs(distance);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// The colour at a point, from 0 to 1. When shrinking, the filter is `spread` times wider, so that no pixel is skipped.
static double sample(const struct photo *photo, int channel, double x, double y, double spread) {
    int left = (int)fmax(0, x - 2 * spread), right = (int)fmin(photo->width - 1, x + 2 * spread);
    int top = (int)fmax(0, y - 2 * spread), bottom = (int)fmin(photo->height - 1, y + 2 * spread);
    double sum = 0, weights = 0;
    for (int row = top; row <= bottom; row++) {
        const unsigned char *line = photo->pixels + (size_t)row * (size_t)photo->width * CHANNELS;
        for (int column = left; column <= right; column++) {
            double weight = cubic((row + 0.5 - y) / spread) * cubic((column + 0.5 - x) / spread);
            sum += weight * line[column * CHANNELS + channel];
            weights += weight;
        }
    }
    return fmin(1, fmax(0, sum / weights / photo->brightest));
}

// Resizes, crops and normalises, into [channel, side, side].
static float *prepare(const struct photo *photo, int side) {
    float *image = allocate((size_t)side * (size_t)side, CHANNELS * sizeof *image), *next = image;
    double resized = floor(side / crop_share), step = fmin(photo->width, photo->height) / resized;
    // The crop starts on a whole pixel of the resized image.
    double left = rint((floor(photo->width / step) - side) / 2), top = rint((floor(photo->height / step) - side) / 2);
    for (int channel = 0; channel < CHANNELS; channel++) {
        for (int row = 0; row < side; row++) {
            for (int column = 0; column < side; column++) {
                double value =
                    sample(photo, channel, (left + column + 0.5) * step, (top + row + 0.5) * step, fmax(1, step));
                *next++ = (float)((value - means[channel]) / deviations[channel]);
            }
        }
    }
    return image;
}

// Returns the logits, and their number.
static float *run(const stair_model *model, const struct photo *photo, size_t *count) {
    const stair_tensor_info *input = stair_model_input(model, 0), *output = stair_model_output(model, 0);
    const int64_t *shape = input && stair_tensor_rank(input) == 4 ? stair_tensor_shape(input) : NULL;
    if (!shape || shape[0] != 1 || shape[1] != CHANNELS || shape[2] < 1 || shape[2] > LONGEST_SIDE ||
        shape[2] != shape[3] || !output || stair_tensor_dtype(output) != STAIR_F32)
        fail("the model", "it must take one square image, [1, 3, side, side], and give f32 logits");
    float *image = prepare(photo, (int)shape[2]);
    stair_executor *executor = NULL;
    size_t bytes = 0;
    check(stair_executor_create(model, &executor));
    check(stair_executor_set_input(executor, 0, STAIR_F32, 4, shape, image, STAIR_HOST));
    check(stair_executor_output_shape(executor, 0, NULL, &bytes));
    *count = bytes / sizeof(float);
    float *logits = allocate(*count + 1, sizeof(float));
    check(stair_executor_set_output(executor, 0, logits, bytes, STAIR_HOST));
    check(stair_executor_run(executor));
    stair_executor_destroy(executor);
    free(image);
    return logits;
}

static void print_label(const char *path, size_t number, double probability) {
    FILE *file = open_file(path);
    char label[256];
    for (size_t line = 0; line <= number; line++)
        if (!fgets(label, sizeof label, file))
            fail(path, "it has fewer labels than the model has classes");
    fclose(file);
    printf("%5.1f%%  %.*s\n", 100 * probability, (int)strcspn(label, "\r\n"), label);
}

static size_t largest(const float *values, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    return best;
}

static void print_likeliest(float *logits, size_t count, const char *labels) {
    double peak = logits[largest(logits, count)], total = 0;
    for (size_t i = 0; i < count; i++)
        total += exp(logits[i] - peak);
    for (size_t shown = 0; shown < SHOWN && shown < count; shown++) {
        size_t best = largest(logits, count);
        print_label(labels, best, exp(logits[best] - peak) / total);
        logits[best] = -INFINITY;
    }
}

int main(int count, char **arguments) {
    if (count != 4 && count != 5) {
        fprintf(stderr, "usage: classify_image MODEL.stair LABELS.txt PHOTO.ppm [DEVICE]\n");
        return 2;
    }
    struct photo photo = read_photo(arguments[3]);
    stair_device *device = NULL;
    stair_model *model = NULL;
    check(stair_device_create(count == 5 ? arguments[4] : "auto", 0, &device));
    check(stair_model_load(device, arguments[1], &model));

    size_t classes = 0;
    float *logits = run(model, &photo, &classes);
    print_likeliest(logits, classes, arguments[2]);

    free(logits);
    free(photo.pixels);
    stair_model_destroy(model);
    stair_device_destroy(device);
    return 0;
}
