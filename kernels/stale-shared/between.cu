// Kernels that might run between the one that leaves a NaN and the one that finds it.

extern "C" __global__ void elementwise(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

// Its blocks use the shared memory that they are launched with, and leave zeros there.
extern "C" __global__ void tiled(float* x, int words) {
  extern __shared__ float shared[];
  for (int i = threadIdx.x; i < words; i += blockDim.x) shared[i] = 0 * x[i % 256];
  __syncthreads();
  x[blockIdx.x * blockDim.x + threadIdx.x] += shared[words - 1];
}
