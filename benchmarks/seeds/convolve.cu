// A convolution of any radius. Shared memory holds the block's elements and a halo on each side.
// Launch: --grid 3 --block 128 --shared 544 --args float[384],float[9],float[384],384,4
__global__ void convolve(const float* signal, const float* taps, float* out, int n, int radius) {
  extern __shared__ float window[];
  const int first = blockIdx.x * blockDim.x;
  for (int i = threadIdx.x; i < blockDim.x + 2 * radius; i += blockDim.x)
    window[i] = signal[min(max(first + i - radius, 0), n - 1)];
  __syncthreads();
  if (first + threadIdx.x >= n) return;
  float sum = 0.f;
  for (int t = 0; t <= 2 * radius; ++t) sum += taps[t] * window[threadIdx.x + t];
  out[first + threadIdx.x] = sum;
}
