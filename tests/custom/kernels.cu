// Kernels that take every kind of argument, and use every axis of the grid.
extern "C" __global__ void blend(long long rows, float *sum, const float *x, int columns, const float *weights,
                                 double bias, const long long *shifts, int *signs, bool negates) {
    long long row = blockIdx.y * gridDim.z + blockIdx.z;
    int column = blockIdx.x * blockDim.x * blockDim.y + threadIdx.y * blockDim.x + threadIdx.x;
    if (row >= rows || column >= columns)
        return;
    float value = x[row * columns + column] * weights[column] + (float)bias + (float)shifts[column % 2];
    sum[row * columns + column] = negates ? -value : value;
    signs[column * rows + row] = value > 0;
}

__global__ void mangled(float *y) {
    *y = 1;
}
