// One warp fills a ring with bulk copies, and four warps use it. Each stage has two mbarriers.
// Launch: --grid 2 --block 160 --args float[1792],float[256],7
#include "ptx.cuh"

constexpr int CONSUMERS = 128, STAGES = 2, BYTES = CONSUMERS * sizeof(float);

__global__ void __launch_bounds__(CONSUMERS + 32) bulk_pipeline(const float* in, float* out, int tiles) {
  __shared__ alignas(128) float ring[STAGES][CONSUMERS];
  __shared__ uint64_t full[STAGES];
  __shared__ uint64_t empty[STAGES];
  const int tid = threadIdx.x;
  if (tid == 0) {
    for (int s = 0; s < STAGES; ++s) {
      mbarrier_init(&full[s], 1);
      mbarrier_init(&empty[s], CONSUMERS / 32);
    }
    fence_proxy_async();
  }
  __syncthreads();
  if (tid == CONSUMERS) {
    for (int t = 0; t < tiles; ++t) {
      const int s = t % STAGES;
      mbarrier_wait(&empty[s], (t / STAGES & 1) ^ 1);
      mbarrier_arrive_expect(&full[s], BYTES);
      bulk_load(ring[s], in + ((size_t)blockIdx.x * tiles + t) * CONSUMERS, BYTES, &full[s]);
    }
  } else if (tid < CONSUMERS) {
    float sum = 0.f;
    for (int t = 0; t < tiles; ++t) {
      const int s = t % STAGES;
      mbarrier_wait(&full[s], t / STAGES & 1);
      sum += ring[s][tid];
      fence_proxy_async();
      __syncwarp();
      if (tid % 32 == 0) mbarrier_arrive(&empty[s]);
    }
    out[blockIdx.x * CONSUMERS + tid] = sum;
  }
}
