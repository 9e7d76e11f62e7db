// Hillis and Steele's scan of each block's elements, in place in shared memory.
// Launch: --grid 2 --block 128 --shared 512 --args int[200]=random(0,9),int[200],200
__global__ void inclusive_scan(const int* in, int* out, int n) {
  extern __shared__ int sums[];
  const int tid = threadIdx.x, i = blockIdx.x * blockDim.x + tid;
  sums[tid] = i < n ? in[i] : 0;
  __syncthreads();
  for (int offset = 1; offset < blockDim.x; offset *= 2) {
    const int before = tid >= offset ? sums[tid - offset] : 0;
    __syncthreads();
    sums[tid] += before;
    __syncthreads();
  }
  if (i < n) out[i] = sums[tid];
}
