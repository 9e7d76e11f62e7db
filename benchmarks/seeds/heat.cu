// Several steps of the heat equation on a rod, in shared memory. Neighbouring blocks overlap.
// Launch: --grid 3 --block 128 --args float[360],float[360],360,4,0.2
#define THREADS 128

__global__ void heat(const float* in, float* out, int n, int steps, float rate) {
  __shared__ float rod[THREADS];
  const int tid = threadIdx.x, i = blockIdx.x * (THREADS - 2 * steps) + tid - steps;
  float value = in[min(max(i, 0), n - 1)];
  for (int step = 1; step <= steps; ++step) {
    rod[tid] = value;
    __syncthreads();
    if (tid >= step && tid < THREADS - step) value += rate * (rod[tid - 1] + rod[tid + 1] - 2.f * value);
    __syncthreads();
  }
  if (tid >= steps && tid < THREADS - steps && i < n) out[i] = value;
}

void diffuse(const float* in, float* out, int n, int steps, float rate) {
  const int useful = THREADS - 2 * steps;
  heat<<<(n + useful - 1) / useful, THREADS>>>(in, out, n, steps, rate);
}
