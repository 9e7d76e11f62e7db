// Two warps produce tiles and two consume them, and named barriers hand each tile over.
// Launch: --grid 2 --block 128 --args float[512],float[128],4
#include "ptx.cuh"

constexpr int ROLE = 64;
enum Barrier { FULL = 1, EMPTY = 2 };

__global__ void __launch_bounds__(2 * ROLE) warp_roles(const float* in, float* out, int tiles) {
  __shared__ float tile[ROLE];
  const int rank = threadIdx.x % ROLE;
  if (threadIdx.x < ROLE) {
    for (int t = 0; t < tiles; ++t) {
      const float value = __expf(in[((size_t)blockIdx.x * tiles + t) * ROLE + rank]);
      if (t > 0) named_sync(EMPTY, 2 * ROLE);
      tile[rank] = value;
      named_arrive(FULL, 2 * ROLE);
    }
  } else {
    float sum = 0.f;
    for (int t = 0; t < tiles; ++t) {
      named_sync(FULL, 2 * ROLE);
      sum += tile[ROLE - 1 - rank];
      if (t + 1 < tiles) named_arrive(EMPTY, 2 * ROLE);
    }
    out[blockIdx.x * ROLE + rank] = sum;
  }
}
