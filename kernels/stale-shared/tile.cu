// A weighted sum of each row, a tile at a time, as attention weighs its values.
// Past the end of a row, the weight is zero.

extern "C" __global__ void broken(float* out, const float* values, const float* weights, int length) {
  extern __shared__ float shared[];
  float *tile = shared, *weight = shared + blockDim.x, sum = 0;
  for (int base = 0; base < length; base += blockDim.x) {
    const int i = base + threadIdx.x;
    weight[threadIdx.x] = i < length ? weights[i] : 0;
    if (i < length) tile[threadIdx.x] = values[blockIdx.x * length + i];
    __syncthreads();
    for (int j = threadIdx.x % 32; j < blockDim.x; j += 32) sum += weight[j] * tile[j];
    __syncthreads();
  }
  for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

extern "C" __global__ void fixed(float* out, const float* values, const float* weights, int length) {
  extern __shared__ float shared[];
  float *tile = shared, *weight = shared + blockDim.x, sum = 0;
  for (int base = 0; base < length; base += blockDim.x) {
    const int i = base + threadIdx.x;
    weight[threadIdx.x] = i < length ? weights[i] : 0;
    tile[threadIdx.x] = i < length ? values[blockIdx.x * length + i] : 0;
    __syncthreads();
    for (int j = threadIdx.x % 32; j < blockDim.x; j += 32) sum += weight[j] * tile[j];
    __syncthreads();
  }
  for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
