// The textbook matrix product, for blocks of 16 x 16.
// Launch: --grid 2x2 --block 16x16 --args float[1200],float[800],float[600],30,20,40
#define TILE 16

__global__ void tiled_product(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float a_tile[TILE][TILE];
  __shared__ float b_tile[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
  float sum = 0.f;
  for (int start = 0; start < k; start += TILE) {
    a_tile[ty][tx] = row < m && start + tx < k ? a[row * k + start + tx] : 0.f;
    b_tile[ty][tx] = col < n && start + ty < k ? b[(start + ty) * n + col] : 0.f;
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
    __syncthreads();
  }
  if (row < m && col < n) c[row * n + col] = sum;
}
