// Keeps the values above a threshold. A block reserves room for all of its own with one atomic.
// Launch: --grid 3 --block 128 --args float[300],float[300],int[1],300,0.5
constexpr int THREADS = 128;

__global__ void __launch_bounds__(THREADS) compact(const float* in, float* out, int* count, int n, float threshold) {
  __shared__ int warp_starts[THREADS / 32];
  __shared__ int block_count, block_start;
  const int i = blockIdx.x * THREADS + threadIdx.x, lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  if (threadIdx.x == 0) block_count = 0;
  __syncthreads();
  const float value = i < n ? in[i] : threshold;
  const unsigned kept = __ballot_sync(0xffffffff, value > threshold);
  if (lane == 0) warp_starts[warp] = atomicAdd(&block_count, __popc(kept));
  __syncthreads();
  if (threadIdx.x == 0) block_start = atomicAdd(count, block_count);
  __syncthreads();
  if (value > threshold) out[block_start + warp_starts[warp] + __popc(kept & ((1u << lane) - 1))] = value;
}
