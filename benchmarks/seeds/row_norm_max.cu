// The largest magnitude in each row. The last steps of the tree are taken by one warp.
// Launch: --grid 2 --block 128 --args float[600],float[2],300
template <int THREADS>
__global__ void row_norm_max(const float* matrix, float* norms, int cols) {
  __shared__ float best[THREADS];
  const unsigned tid = threadIdx.x;
  float mine = 0.f;
  for (int c = tid; c < cols; c += THREADS) mine = fmaxf(mine, fabsf(matrix[(size_t)blockIdx.x * cols + c]));
  best[tid] = mine;
  __syncthreads();
#pragma unroll
  for (int stride = THREADS / 2; stride > 0; stride /= 2) {
    if (tid < stride) best[tid] = mine = fmaxf(mine, best[tid + stride]);
    if (stride > 32) {
      __syncthreads();
    } else {
      __syncwarp();
    }
  }
  if (tid == 0) norms[blockIdx.x] = mine;
}

void row_norms(const float* matrix, float* norms, int rows, int cols) {
  row_norm_max<128><<<rows, 128>>>(matrix, norms, cols);
}
