// A producer that lets its successor start early, and a consumer that waits if it was built to.

#include <rig.cuh>

__device__ void await_producer() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ void let_the_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ void work(int ns) {
  for (rig::Stopwatch busy; busy.ns() < ns;) {}
}

extern "C" __global__ void produce(int* data, int value, int triggers, int delay_ns) {
  if (triggers) let_the_next_start();
  work(delay_ns);
  data[threadIdx.x] = value;
}

extern "C" __global__ void consume(const int* data, int expected, int* wrong, int) {
  await_producer();
  if (data[threadIdx.x] != expected) *wrong = 1;
}

// One link of a chain. What comes before its wait needs nothing from the link before.
extern "C" __global__ void link(int* data, int prologue_ns) {
  let_the_next_start();
  work(prologue_ns);
  await_producer();
  data[threadIdx.x] += 1;
}
