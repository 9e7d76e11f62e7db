// Consumers that do wait, before their first read. Build with -DRESTRICT=__restrict__ or -DRESTRICT=.

__device__ void await_producer() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

extern "C" __global__ void straight(const int* RESTRICT data, int expected, int* wrong, int) {
  await_producer();
  if (data[threadIdx.x] != expected) *wrong = 1;
}

extern "C" __global__ void staged(const int* RESTRICT data, int expected, int* wrong, int) {
  __shared__ int tile[32];
  tile[threadIdx.x] = 0;
  __syncthreads();
  await_producer();
  tile[threadIdx.x] += data[threadIdx.x];
  __syncthreads();
  if (tile[31 - threadIdx.x] != expected) *wrong = 1;
}

extern "C" __global__ void switched(const int* RESTRICT data, int expected, int* wrong, int waits) {
  if (waits) await_producer();
  if (data[threadIdx.x] != expected) *wrong = 1;
}
