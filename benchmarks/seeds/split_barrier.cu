// Smooths a ring of values. Threads arrive at an mbarrier, do other work, and only then wait.
// Launch: --grid 2 --block 96 --shared 768 --args float[192],float[192],5
#include "ptx.cuh"

__global__ void split_barrier(const float* in, float* out, int steps) {
  extern __shared__ float values[];
  __shared__ uint64_t written;
  const int tid = threadIdx.x, size = blockDim.x, right = tid + 1 == size ? 0 : tid + 1;
  if (tid == 0) mbarrier_init(&written, size);
  __syncthreads();
  float value = in[blockIdx.x * size + tid];
  for (int step = 0; step < steps; ++step) {
    const int half = step % 2 * size;
    values[half + tid] = value;
    mbarrier_arrive(&written);
    const float kept = 0.5f * value;
    mbarrier_wait(&written, step % 2);
    value = kept + 0.5f * values[half + right];
  }
  out[blockIdx.x * size + tid] = value;
}
