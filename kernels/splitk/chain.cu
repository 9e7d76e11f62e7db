// Serial split-K with the arithmetic taken out, and a probe of the order in which blocks start.

#include <rig.cuh>

// Job j is slice j / tiles of tile j % tiles. Each slice waits for the one before it.
extern "C" __global__ void chain(const int* jobs, int tiles, volatile int* semaphores, int* tickets,
                                 volatile int* stalled, long long deadline_ns) {
  if (threadIdx.x == 0) {
    const int job = jobs[blockIdx.x], tile = job % tiles;
    const int slice = tickets ? atomicAdd(tickets + tile, 1) : job / tiles;
    for (rig::Stopwatch wait; semaphores[tile] != slice && !*stalled;)
      if (wait.ns() > deadline_ns) *stalled = 1;  // and everyone gives up
    semaphores[tile] = slice + 1;
  }
  __syncthreads();  // the other warps keep their place on the SM, as in a real kernel
}

// Each block notes when and where it started, and then stays for a while.
extern "C" __global__ void roll_call(long long* started_ns, int* sm, long long stay_ns) {
  if (threadIdx.x == 0) {
    const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const long long start = started_ns[block] = rig::now_ns();
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm[block]));
    while (rig::now_ns() - start < stay_ns) __nanosleep(100);
  }
  __syncthreads();
}
