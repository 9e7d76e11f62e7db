// Reverse each block's part of an array, through shared memory.
//
//   broken  reads another thread's entry, which may not have been written yet
//   fixed   waits for the whole block first
//
// Neither can hang. Give any wait that you add a deadline.

constexpr int LARGEST_BLOCK = 1024;

extern "C" __global__ void broken(const int* in, int* out) {
  __shared__ int staged[LARGEST_BLOCK];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  staged[threadIdx.x] = in[i];
  out[i] = staged[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void fixed(const int* in, int* out) {
  __shared__ int staged[LARGEST_BLOCK];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  staged[threadIdx.x] = in[i];
  __syncthreads();
  out[i] = staged[blockDim.x - 1 - threadIdx.x];
}
