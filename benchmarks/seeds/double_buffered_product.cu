// A matrix product whose next tiles are stored while the present ones are used. Sizes are whole tiles.
// Launch: --grid 2x1 --block 256 --args float[1024],float[2048],float[2048],64,32
constexpr int BM = 32, BN = 32, BK = 8, ROWS = 4;

__global__ void __launch_bounds__(256) double_buffered_product(
    const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n, int k) {
  __shared__ float a_tiles[2][BM * BK];
  __shared__ float b_tiles[2][BK * BN];
  const int tid = threadIdx.x, col = tid % BN, first_row = tid / BN * ROWS;
  a += (size_t)(blockIdx.y * BM + tid / BK) * k + tid % BK;
  b += (size_t)(tid / BN) * n + blockIdx.x * BN + col;
  float sums[ROWS] = {};
  for (int start = 0, stage = 0; start < k; start += BK, stage ^= 1) {
    a_tiles[stage][tid] = a[start];
    b_tiles[stage][tid] = b[(size_t)start * n];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < BK; ++i) {
      const float right = b_tiles[stage][i * BN + col];
      int row = first_row;
      for (float& sum : sums) sum += a_tiles[stage][row++ * BK + i] * right;
    }
  }
  int row = blockIdx.y * BM + first_row;
  for (float sum : sums) c[(size_t)row++ * n + blockIdx.x * BN + col] = sum;
}
