// Each thread keeps the K smallest distances to its query, sorted in a local array.
// Launch: --grid 2 --block 32 --args float[64],float[24],float[512],64,24
constexpr int K = 8;

__global__ void nearest(const float* queries, const float* points, float* out, int n, int count) {
  const int q = blockIdx.x * blockDim.x + threadIdx.x;
  if (q >= n) return;
  float best[K];
  int held = 0;
  for (int p = 0; p < count; ++p) {
    const float distance = fabsf(points[p] - queries[q]);
    if (held == K && distance >= best[K - 1]) continue;
    int slot = held < K ? held++ : K - 1;
    for (; slot > 0 && best[slot - 1] > distance; --slot) best[slot] = best[slot - 1];
    best[slot] = distance;
  }
  for (int i = 0; i < held; ++i) out[q * K + i] = best[i];
}
