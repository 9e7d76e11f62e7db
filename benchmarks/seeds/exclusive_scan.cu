// Blelloch's scan: a sweep up a tree and a sweep down it, with two elements for each thread.
// Launch: --grid 2 --block 128 --shared 1024 --args uint[512]=random(0,9),uint[512],256
__global__ void exclusive_scan(const unsigned* in, unsigned* out, int length) {
  extern __shared__ unsigned tree[];
  const int tid = threadIdx.x;
  const size_t base = (size_t)blockIdx.x * length;
  for (int i = tid; i < length; i += blockDim.x) tree[i] = in[base + i];
  int offset = 1;
  for (int active = length / 2; active > 0; active /= 2, offset *= 2) {
    __syncthreads();
    if (tid < active) tree[offset * (2 * tid + 2) - 1] += tree[offset * (2 * tid + 1) - 1];
  }
  if (tid == 0) tree[length - 1] = 0;
  for (int active = 1; active < length; active *= 2) {
    offset /= 2;
    __syncthreads();
    if (tid < active) {
      unsigned& left = tree[offset * (2 * tid + 1) - 1];
      unsigned& right = tree[offset * (2 * tid + 2) - 1];
      const unsigned carried = left;
      left = right;
      right += carried;
    }
  }
  __syncthreads();
  for (int i = tid; i < length; i += blockDim.x) out[base + i] = tree[i];
}

void scan_segments(const unsigned* in, unsigned* out, int segments) {
  constexpr int length = 256;
  exclusive_scan<<<segments, length / 2, length * sizeof(unsigned)>>>(in, out, length);
}
