// Solves a lower triangular system for each block, in place in global memory.
// Launch: --grid 2 --block 64 --args float[3200]=random(1,2),float[90],40
__global__ void forward_substitution(const float* matrices, float* vectors, int n) {
  const float* lower = matrices + (size_t)blockIdx.x * n * n;
  float* x = vectors + (size_t)blockIdx.x * n;
  for (int k = 0; k < n; ++k) {
    if (threadIdx.x == 0) x[k] /= lower[k * n + k];
    __syncthreads();
    for (int i = k + 1 + threadIdx.x; i < n; i += blockDim.x) x[i] -= lower[i * n + k] * x[k];
    __syncthreads();
  }
}

void solve_batch(const float* matrices, float* vectors, int n, int batch) {
  forward_substitution<<<batch, 64>>>(matrices, vectors, n);
}
