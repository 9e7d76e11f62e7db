// The gradient of a layer norm's bias: the sum of each column. Each warp takes a row, and warp 0
// adds up the block's rows. `columns` is a multiple of 128.
//
//   broken  each warp loops over its own rows (as layernorm_backward_kernel10 does in llm.c)
//   fixed   the whole block loops together, and a warp with no row gives zeros

__device__ void clear(float* sums, int columns) {
  for (int c = threadIdx.x; c < columns; c += blockDim.x) sums[c] = 0;
  __syncthreads();
}

__device__ void add_up(float value, float* slots, float* sum) {
  slots[threadIdx.x] = value;
  __syncthreads();
  if (threadIdx.x < 32)
    for (int slot = threadIdx.x; slot < blockDim.x; slot += 32) *sum += slots[slot];
  __syncthreads();
}

__device__ void write_out(float* dbias, const float* sums, int columns) {
  __syncthreads();
  for (int c = 4 * threadIdx.x; c < columns; c += 4 * blockDim.x)
    for (int k = 0; k < 4; ++k) atomicAdd(&dbias[c + k], sums[c + k]);
}

extern "C" __global__ void broken(float* dbias, const float* dout, int rows, int columns) {
  extern __shared__ float sums[];
  const int warps = blockDim.x / 32, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  clear(sums, columns);
#pragma unroll 1
  for (int row = blockIdx.x * warps + warp; row < rows; row += gridDim.x * warps) {
#pragma unroll 1
    for (int base = 0; base < columns; base += 32)
      add_up(dout[row * columns + base + lane], sums + columns, &sums[base + lane]);
  }
  write_out(dbias, sums, columns);
}

extern "C" __global__ void fixed(float* dbias, const float* dout, int rows, int columns) {
  extern __shared__ float sums[];
  const int warps = blockDim.x / 32, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  clear(sums, columns);
#pragma unroll 1
  for (int first = blockIdx.x * warps; first < rows; first += gridDim.x * warps) {
    const int row = first + warp;
#pragma unroll 1
    for (int base = 0; base < columns; base += 32)
      add_up(row < rows ? dout[row * columns + base + lane] : 0, sums + columns,
             &sums[base + lane]);
  }
  write_out(dbias, sums, columns);
}
