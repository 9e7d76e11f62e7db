// Kernels to time with offsets of either width. The type is given as -DOffset=...

extern "C" __global__ void copy(int* out, const int* x, Offset n, Offset side) {
  const Offset i = Offset(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i];
}

// Swaps the first two axes of an array whose first and last axes have `side` entries each, as a
// general kernel for strided arrays would. It does little else than divide offsets.
extern "C" __global__ void permute(int* out, const int* x, Offset n, Offset side) {
  const Offset i = Offset(blockIdx.x) * blockDim.x + threadIdx.x;
  const Offset planes = n / (side * side);
  const Offset column = i % side, row = i / side % side, plane = i / side / side;
  if (i < n) out[i] = x[(row * planes + plane) * side + column];
}
