// Groups each block's keys by one digit of five bits: count, scan the counts in a warp, and scatter.
// Launch: --grid 2 --block 256 --args uint[512]=random,uint[512],5
constexpr int THREADS = 256, DIGITS = 32;

__global__ void __launch_bounds__(THREADS) radix_pass(const unsigned* in, unsigned* out, int shift) {
  __shared__ int counts[DIGITS];
  __shared__ unsigned grouped[THREADS];
  const int tid = threadIdx.x;
  if (tid < DIGITS) counts[tid] = 0;
  __syncthreads();
  const unsigned key = in[blockIdx.x * THREADS + tid], digit = key >> shift & (DIGITS - 1);
  const int rank = atomicAdd(&counts[digit], 1);
  __syncthreads();
  if (tid < DIGITS) {
    int& count = counts[tid];
    int sum = count;
    for (int offset = 1; offset < DIGITS; offset *= 2) {
      const int before = __shfl_up_sync(0xffffffff, sum, offset);
      if (tid >= offset) sum += before;
    }
    count = sum - count;
  }
  __syncthreads();
  grouped[counts[digit] + rank] = key;
  __syncthreads();
  out[blockIdx.x * THREADS + tid] = grouped[tid];
}
