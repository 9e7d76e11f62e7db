// Edit distances, a block for each pair. A wavefront moves through a table in global memory.
// Launch: --grid 2 --block 48 --args char[96]=random(0,4),char[40]=random(0,4),int[2100],48,20
__global__ void edit_distance(const char* a, const char* b, int* tables, int m, int n) {
  const int width = n + 1, i = threadIdx.x + 1;
  int* table = tables + (size_t)blockIdx.x * (m + 1) * width;
  for (int j = threadIdx.x; j <= n; j += blockDim.x) table[j] = j;
  if (i <= m) table[i * width] = i;
  __syncthreads();
  for (int diagonal = 2; diagonal <= m + n; ++diagonal) {
    const int j = diagonal - i;
    if (i <= m && j >= 1 && j <= n) {
      const int cell = i * width + j, differs = a[blockIdx.x * m + i - 1] != b[blockIdx.x * n + j - 1];
      table[cell] = min(table[cell - width - 1] + differs, min(table[cell - width], table[cell - 1]) + 1);
    }
    __syncthreads();
  }
}
