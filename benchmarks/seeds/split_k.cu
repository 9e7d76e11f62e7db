// Each block has a share of a sum of vectors. A semaphore lets them add their shares in order.
// Launch: --grid 3 --block 128 --args float[768],float[128]=0,int[1],2
__global__ void __launch_bounds__(128) split_k(const float* vectors, float* total, int* turn, int per_block) {
  float share = 0.f;
  for (int v = 0; v < per_block; ++v) share += vectors[(blockIdx.x * per_block + v) * 128 + threadIdx.x];
  if (threadIdx.x == 0) {
    while (atomicAdd(turn, 0) != blockIdx.x) __nanosleep(20);
    __threadfence();
  }
  __syncthreads();
  total[threadIdx.x] += share;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicExch(turn, blockIdx.x + 1);
  }
}
