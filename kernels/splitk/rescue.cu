// CUTLASS's wait has no deadline, so this kernel supplies one from outside.

#include <rig.cuh>

enum State { WATCHING = 1, RELEASING = 2 };

extern "C" __global__ void finish(int* finished) { atomicAdd(finished, 1); }

// One warp, resident before the GEMMs start. If they are not all finished by the deadline, it walks
// every semaphore through every value until they are. The product is then rubbish, but there is no
// fault. `state` is in host memory.
extern "C" __global__ void rescue(volatile int* semaphores, int count, int slices,
                                  volatile int* finished, int awaited, volatile int* state,
                                  long long deadline_ns) {
  rig::Stopwatch wait;
  if (threadIdx.x == 0) *state = WATCHING;
  __threadfence_system();
  for (int value = 0; *finished < awaited; value = (value + 1) % slices) {
    const long long waited = wait.ns();
    if (waited > deadline_ns) {
      *state = RELEASING;
      for (int i = threadIdx.x; i < count; i += blockDim.x) semaphores[i] = value;
    }
    if (waited > deadline_ns + 5'000'000'000) __trap();  // the last resort: never hang
    __nanosleep(20'000);
  }
}
