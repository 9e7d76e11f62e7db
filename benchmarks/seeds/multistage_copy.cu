// Column sums through a ring of three cp.async stages, with one barrier for each tile.
// Launch: --grid 2 --block 128 --shared 6144 --args float4[1536],float[256],6
#include "ptx.cuh"

constexpr int THREADS = 128, STAGES = 3;

__global__ void multistage_copy(const float4* tiles, float* sums, int count) {
  extern __shared__ float4 ring[];
  const int tid = threadIdx.x;
  tiles += (size_t)blockIdx.x * count * THREADS + tid;
  auto fetch = [&](int tile) {
    if (tile < count) copy_async_16(&ring[tile % STAGES * THREADS + tid], tiles + tile * THREADS);
    copy_async_commit();
  };
  for (int tile = 0; tile < STAGES - 1; ++tile) fetch(tile);
  const float* values = reinterpret_cast<const float*>(ring);
  float sum = 0.f;
  for (int tile = 0; tile < count; ++tile) {
    copy_async_wait<STAGES - 2>();
    __syncthreads();
    fetch(tile + STAGES - 1);
    for (int row = 0; row < 4; ++row) sum += values[(tile % STAGES * 4 + row) * THREADS + tid];
  }
  sums[blockIdx.x * THREADS + tid] = sum;
}

void column_sums(const float4* tiles, float* sums, int blocks, int count, cudaStream_t stream) {
  const size_t bytes = STAGES * THREADS * sizeof(float4);
  multistage_copy<<<blocks, THREADS, bytes, stream>>>(tiles, sums, count);
}
