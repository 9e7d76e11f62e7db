// Transposes a batch of matrices through a padded tile.
// Launch: --grid 2x2 --block 32x8 --args float[6000],float[6000],40,50,3
constexpr int TILE = 32, ROWS_AT_ONCE = 8;

__global__ void transpose(const float* in, float* out, int rows, int cols, int batch) {
  __shared__ float tile[TILE][TILE + 1];
  const int row0 = blockIdx.y * TILE, col0 = blockIdx.x * TILE;
  for (int b = 0; b < batch; ++b, in += rows * cols, out += rows * cols) {
    for (int r = threadIdx.y; r < TILE; r += ROWS_AT_ONCE)
      if (row0 + r < rows && col0 + threadIdx.x < cols)
        tile[r][threadIdx.x] = in[(row0 + r) * cols + col0 + threadIdx.x];
    __syncthreads();
    for (int c = threadIdx.y; c < TILE; c += ROWS_AT_ONCE)
      if (col0 + c < cols && row0 + threadIdx.x < rows)
        out[(col0 + c) * rows + row0 + threadIdx.x] = tile[threadIdx.x][c];
    __syncthreads();
  }
}

void transpose_batch(const float* in, float* out, int rows, int cols, int batch, cudaStream_t stream) {
  dim3 block(TILE, ROWS_AT_ONCE);
  dim3 grid((cols + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
  transpose<<<grid, block, 0, stream>>>(in, out, rows, cols, batch);
}
