// A histogram of bytes, with a private copy for each block.
// Launch: --grid 2 --block 128 --args uchar[3000]=random,uint[256],3000
__global__ void histogram(const unsigned char* data, unsigned* totals, size_t n) {
  __shared__ unsigned bins[256];
  for (int b = threadIdx.x; b < 256; b += blockDim.x) bins[b] = 0;
  __syncthreads();
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(&bins[data[i]], 1u);
  __syncthreads();
  for (int b = threadIdx.x; b < 256; b += blockDim.x) atomicAdd(&totals[b], bins[b]);
}
