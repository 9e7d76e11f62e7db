// Layer normalisation with cooperative groups. A block takes several rows in turn.
// Launch: --grid 2 --block 128 --args float[1000],float[200],float[1000],5,200
#include <cooperative_groups.h>

__global__ void __launch_bounds__(512) layer_norm(
    const float* __restrict__ x, const float* __restrict__ gain, float* __restrict__ y, int rows, int cols) {
  namespace cg = cooperative_groups;
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  __shared__ float2 moments[16];
  __shared__ float mean, scale;
  for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
    float sum = 0.f, squares = 0.f;
    for (int c = block.thread_rank(); c < cols; c += block.size()) {
      const float value = x[row * cols + c];
      sum += value;
      squares += value * value;
    }
    for (int offset = 16; offset > 0; offset /= 2) {
      sum += warp.shfl_down(sum, offset);
      squares += warp.shfl_down(squares, offset);
    }
    if (warp.thread_rank() == 0) moments[warp.meta_group_rank()] = make_float2(sum, squares);
    block.sync();
    if (block.thread_rank() == 0) {
      for (int w = 1; w < warp.meta_group_size(); ++w) {
        const float2 other = moments[w];
        sum += other.x;
        squares += other.y;
      }
      mean = sum / cols;
      scale = rsqrtf(squares / cols - mean * mean + 1e-5f);
    }
    block.sync();
    for (int c = block.thread_rank(); c < cols; c += block.size())
      y[row * cols + c] = (x[row * cols + c] - mean) * scale * gain[c];
  }
}
