// Softmax of each row. The two reductions share their scratch memory.
// Launch: --grid 2 --block 128 --shared 16 --args float[600],float[600],300
struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

template <typename Op>
__device__ float block_reduce(float value, float* scratch, Op op) {
  for (int offset = 16; offset > 0; offset >>= 1) value = op(value, __shfl_xor_sync(0xffffffff, value, offset));
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
  __syncthreads();
  value = scratch[0];
  for (int w = 1; w < blockDim.x / 32; ++w) value = op(value, scratch[w]);
  __syncthreads();
  return value;
}

__global__ void softmax(const float* logits, float* out, int cols) {
  extern __shared__ float per_warp[];
  const size_t row = (size_t)blockIdx.x * cols;
  float largest = -INFINITY, sum = 0.f;
  for (int c = threadIdx.x; c < cols; c += blockDim.x) largest = fmaxf(largest, logits[row + c]);
  largest = block_reduce(largest, per_warp, Largest());
  for (int c = threadIdx.x; c < cols; c += blockDim.x) sum += __expf(logits[row + c] - largest);
  sum = block_reduce(sum, per_warp, Sum());
  for (int c = threadIdx.x; c < cols; c += blockDim.x) out[row + c] = __expf(logits[row + c] - largest) / sum;
}

void softmax_rows(const float* logits, float* out, int rows, int cols, cudaStream_t stream) {
  const int threads = cols <= 512 ? 128 : 512;
  softmax<<<rows, threads, threads / 32 * sizeof(float), stream>>>(logits, out, cols);
}
