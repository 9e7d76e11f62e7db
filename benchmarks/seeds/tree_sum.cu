// Each block adds up a part of an array. The block's size is a power of two.
// Launch: --grid 3 --block 128 --shared 512 --args float[1000],float[3],1000
__global__ void tree_sum(const float* in, float* out, int n) {
  extern __shared__ float partial[];
  const int tid = threadIdx.x;
  float sum = 0.f;
  for (int i = blockIdx.x * blockDim.x + tid; i < n; i += gridDim.x * blockDim.x) sum += in[i];
  partial[tid] = sum;
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 0; stride >>= 1) {
    if (tid < stride) partial[tid] += partial[tid + stride];
    __syncthreads();
  }
  if (tid == 0) out[blockIdx.x] = partial[0];
}
