// Reverses each row: a bulk copy brings it in, and another sends the result out.
// Launch: --grid 2 --block 128 --args float[1024],float[1024],8
#include "ptx.cuh"

constexpr int WIDTH = 128, BYTES = WIDTH * sizeof(float);

__global__ void bulk_reverse(const float* in, float* out, int rows) {
  __shared__ alignas(128) float loaded[WIDTH];
  __shared__ alignas(128) float reversed[WIDTH];
  __shared__ uint64_t arrived;
  const bool leader = threadIdx.x == 0;
  if (leader) {
    mbarrier_init(&arrived, 1);
    fence_proxy_async();
  }
  uint32_t phase = 0;
  for (size_t row = blockIdx.x; row < rows; row += gridDim.x, phase ^= 1) {
    if (leader) {
      mbarrier_arrive_expect(&arrived, BYTES);
      bulk_load(loaded, in + row * WIDTH, BYTES, &arrived);
    }
    __syncthreads();
    mbarrier_wait(&arrived, phase);
    reversed[threadIdx.x] = loaded[WIDTH - 1 - threadIdx.x];
    fence_proxy_async();
    __syncthreads();
    if (leader) {
      bulk_store(out + row * WIDTH, reversed, BYTES);
      bulk_commit();
      bulk_wait<0>();
    }
  }
}

void reverse_rows(const float* in, float* out, int rows, int multiprocessors) {
  bulk_reverse<<<min(rows, multiprocessors), WIDTH>>>(in, out, rows);
}
