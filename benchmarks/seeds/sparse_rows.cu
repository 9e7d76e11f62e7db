// A sparse matrix times a vector, a warp for each row. Lanes stage the row's entries for each other.
// Launch: --grid 2 --block 128 --args int[]={0,5,75,75,115,116,200},int[200]=random(0,50),float[200],float[1600],float[192],6
constexpr int WARPS = 4;

__global__ void __launch_bounds__(WARPS * 32) sparse_rows(
    const int* starts, const int* columns, const float* weights, const float* dense, float* out, int rows) {
  __shared__ int staged[WARPS][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = blockIdx.x * WARPS + warp;
  if (row >= rows) return;
  const int end = starts[row + 1];
  float sum = 0.f;
  for (int first = starts[row]; first < end; first += 32) {
    const bool has_entry = first + lane < end;
    const float weight = has_entry ? weights[first + lane] : 0.f;
    if (has_entry) staged[warp][lane] = columns[first + lane];
    __syncwarp();
    for (int e = 0; e < min(32, end - first); ++e)
      sum += __shfl_sync(0xffffffff, weight, e) * dense[staged[warp][e] * 32 + lane];
    __syncwarp();
  }
  out[row * 32 + lane] = sum;
}
