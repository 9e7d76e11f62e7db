// Clocks for kernels that wait. `rig.ptx` finds this header.

#pragma once

namespace rig {

__device__ inline long long now_ns() {
  long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

// For a deadline. On a GPU that is shared, or that drives a display, a kernel is suspended while
// others run, along with what it waits for. So a long gap between two readings counts for little.
class Stopwatch {
  static constexpr long long LONGEST_GAP_NS = 1'000'000;
  long long last = now_ns(), ran = 0;

 public:
  __device__ long long ns() {
    const long long now = now_ns(), gap = now - last;
    last = now;
    return ran += gap < 0 ? 0 : gap < LONGEST_GAP_NS ? gap : LONGEST_GAP_NS;
  }
};

}  // namespace rig
