// Accelerations of bodies. Each block passes all of the bodies through shared memory, a tile at a time.
// Launch: --grid 3 --block 64 --shared 1024 --args float4[150],float4[150],150
__global__ void gravity(const float4* bodies, float4* accelerations, int n) {
  extern __shared__ float4 tile[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 own = bodies[min(i, n - 1)];
  float4 sum = make_float4(0.f, 0.f, 0.f, 0.f);
  for (int first = 0; first < n; first += blockDim.x) {
    if (first + threadIdx.x < n) tile[threadIdx.x] = bodies[first + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < min((int)blockDim.x, n - first); ++j) {
      const float4 other = tile[j];
      const float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
      const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 1e-4f);
      const float pull = other.w * inverse * inverse * inverse;
      sum.x += pull * dx;
      sum.y += pull * dy;
      sum.z += pull * dz;
    }
    __syncthreads();
  }
  if (i < n) accelerations[i] = sum;
}

void accelerate(const float4* bodies, float4* accelerations, int n, int threads) {
  gravity<<<(n + threads - 1) / threads, threads, threads * sizeof(float4)>>>(bodies, accelerations, n);
}
