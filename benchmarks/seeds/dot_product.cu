// A dot product: shuffles within each warp, shared memory between warps, and an atomic between blocks.
// Launch: --grid 4 --block 256 --args float[1000],float[1000],float[1]=0,1000
__device__ __forceinline__ float warp_sum(float value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
  return value;
}

__global__ void dot_product(const float* __restrict__ x, const float* __restrict__ y, float* result, int n) {
  __shared__ float warp_sums[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float sum = 0.f;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    sum += x[i] * y[i];
  sum = warp_sum(sum);
  if (lane == 0) warp_sums[warp] = sum;
  __syncthreads();
  if (warp == 0) {
    sum = warp_sum(lane < blockDim.x / 32 ? warp_sums[lane] : 0.f);
    if (lane == 0) atomicAdd(result, sum);
  }
}

void dot(const float* x, const float* y, float* result, int n, cudaStream_t stream) {
  const int threads = 256;
  const int blocks = min((n + threads - 1) / threads, 1024);
  dot_product<<<blocks, threads, 0, stream>>>(x, y, result, n);
}
