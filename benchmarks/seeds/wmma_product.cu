// A product on tensor cores. Four warps share a tile of A, and each adds a bias through shared memory.
// Launch: --grid 1x2 --block 128 --args half[1536],half[3072],float[64],float[2048],64,48
#include <mma.h>

constexpr int T = 16, WARPS = 4;

__global__ void wmma_product(const half* a, const half* b, const float* bias, float* c, int n, int k) {
  using namespace nvcuda::wmma;
  __shared__ alignas(32) half a_tile[T * T];
  __shared__ alignas(32) float results[WARPS][T * T];
  const int warp = threadIdx.x / 32, row0 = blockIdx.y * T, col0 = (blockIdx.x * WARPS + warp) * T;
  fragment<matrix_a, T, T, T, half, row_major> left;
  fragment<matrix_b, T, T, T, half, row_major> right;
  fragment<accumulator, T, T, T, float> sums;
  fill_fragment(sums, 0.f);
  for (int start = 0; start < k; start += T) {
    for (int i = threadIdx.x; i < T * T; i += blockDim.x) a_tile[i] = a[(row0 + i / T) * k + start + i % T];
    __syncthreads();
    load_matrix_sync(left, a_tile, T);
    load_matrix_sync(right, b + start * n + col0, n);
    mma_sync(sums, left, right, sums);
    __syncthreads();
  }
  store_matrix_sync(results[warp], sums, T, mem_row_major);
  __syncwarp();
  for (int i = threadIdx.x % 32; i < T * T; i += 32)
    c[(row0 + i / T) * n + col0 + i % T] = results[warp][i] + bias[col0 + i % T];
}

void linear(const half* a, const half* b, const float* bias, float* c, int m, int n, int k) {
  wmma_product<<<dim3(n / (WARPS * T), m / T), WARPS * 32>>>(a, b, bias, c, n, k);
}
