// The Walsh-Hadamard transform of each row, whose width is a power of two. A block holds one row in shared memory.
extern "C" __global__ void hadamard(const float *x, float *y, int width, float scale) {
    extern __shared__ float row[];
    long long start = (long long)blockIdx.x * width;
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        row[i] = x[start + i];
    for (int gap = 1; gap < width; gap *= 2) {
        __syncthreads();
        for (int pair = threadIdx.x; pair < width / 2; pair += blockDim.x) {
            int low = 2 * pair - (pair & (gap - 1));
            float first = row[low], second = row[low + gap];
            row[low] = first + second;
            row[low + gap] = first - second;
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        y[start + i] = row[i] * scale;
}
