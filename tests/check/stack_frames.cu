// Kernels whose loop counters and bounds pass through the stack when they are not optimised.
#define APART __device__ __noinline__
APART void fill(double* row, int n) { for (int i = 0; i < n; ++i) row[i] = i; }
APART double weigh(double a, int n) {
  double row[8];
  fill(row, 8);
  return a * row[n & 7];
}
APART void sweep(double* x, long a, long b, long c, long d, long e, long f, long g, int first,
                 int n) {
  for (int i = first; i < n; ++i) {
    if (threadIdx.x < a) x[threadIdx.x] = weigh(x[b + c + d + e + f + g], i);
    __syncthreads();
  }
}
extern "C" __global__ void counter_saved(double* x, int n) {
  for (int i = 0; i < n; ++i) {
    if (threadIdx.x < n) x[threadIdx.x] = weigh(x[i], i);
    __syncthreads();
  }
}
extern "C" __global__ void bound_passed(double* x, long a, int n) {
  sweep(x, a, a, a, a, a, a, a, 0, n);
}
extern "C" __global__ void thread_passed(double* x, long a, int n) {
  sweep(x, a, a, a, a, a, a, a, threadIdx.x, n);
}
APART void reset(int* p, int v) { *p = v; }
extern "C" __global__ void counter_in_memory(double* x, int n) {
  int bounds[4] = {n, n, n, n}, m = n;
  if (x[threadIdx.x] > 0) { reset(bounds + (n & 3), n); m = bounds[0]; }
  for (int i = 0; i < m; ++i) __syncthreads();
}
APART void stride(double* x, int n) {
  for (int j = threadIdx.x; j < n; j += 32)
    if (x[j] > 0) x[j] = weigh(x[j], j) + weigh(x[j + 1], n);
}
extern "C" __global__ void counter_saved_in_a_ragged_loop(double* x, int n) {
  for (int i = 0; i < n; ++i) {
    for (int k = threadIdx.x; k < n; k += 32) stride(x + k, i);
    __syncthreads();
  }
}
