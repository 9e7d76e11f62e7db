// A matrix times a vector. The vector's next chunk is copied while the present one is used.
// Launch: --grid 2 --block 64 --args float[32768],float[256],float[128],128,256
#include <cuda_pipeline_primitives.h>

constexpr int CHUNK = 64;

__global__ void __launch_bounds__(CHUNK) prefetched_gemv(const float* by_columns, const float* x, float* y, int rows, int cols) {
  __shared__ float chunks[2][CHUNK];
  const int tid = threadIdx.x, row = blockIdx.x * CHUNK + tid, count = cols / CHUNK;
  __pipeline_memcpy_async(&chunks[0][tid], x + tid, sizeof(float));
  __pipeline_commit();
  float sum = 0.f;
  for (int c = 0; c < count; ++c) {
    if (c + 1 < count) __pipeline_memcpy_async(&chunks[(c + 1) % 2][tid], x + (c + 1) * CHUNK + tid, sizeof(float));
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
#pragma unroll 4
    for (int i = 0; i < CHUNK; ++i) sum += by_columns[(size_t)(c * CHUNK + i) * rows + row] * chunks[c % 2][i];
    __syncthreads();
  }
  y[row] = sum;
}
