// Sorts each segment of 256 keys with a bitonic network.
// Launch: --grid 2 --block 128 --args float[512]
constexpr int KEYS = 256;

__device__ inline void order(float& a, float& b, bool ascending) {
  if ((a > b) == ascending) {
    const float first = a;
    a = b;
    b = first;
  }
}

__global__ void bitonic_sort(float* segments) {
  __shared__ float keys[KEYS];
  float* segment = segments + (size_t)blockIdx.x * KEYS;
  for (int i = threadIdx.x; i < KEYS; i += blockDim.x) keys[i] = segment[i];
  for (int size = 2; size <= KEYS; size *= 2) {
    for (int stride = size / 2; stride > 0; stride /= 2) {
      __syncthreads();
      const int low = 2 * threadIdx.x - (threadIdx.x & (stride - 1));
      order(keys[low], keys[low + stride], (low & size) == 0);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < KEYS; i += blockDim.x) segment[i] = keys[i];
}

void sort_segments(float* segments, int count) { bitonic_sort<<<count, KEYS / 2>>>(segments); }
