// A sum in one launch. Each block takes a ticket, and the last one adds up the parts of all.
// Launch: --grid 4 --block 64 --args float[1000],float[4],uint[1],float[1],1000
__device__ float block_sum(float value) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0.f;
  __syncthreads();
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, value);
  __syncthreads();
  return threadIdx.x == 0 ? total : 0.f;
}

__global__ void last_block_sum(const float* in, float* parts, unsigned* tickets, float* result, int n) {
  __shared__ bool is_last;
  float sum = 0.f;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += in[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(tickets, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  sum = 0.f;
  for (int b = threadIdx.x; b < gridDim.x; b += blockDim.x) sum += parts[b];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *result = sum;
}

void sum_all(const float* in, float* parts, unsigned* tickets, float* result, int n) {
  last_block_sum<<<4, 64>>>(in, parts, tickets, result, n);
}
