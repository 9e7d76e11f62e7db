// The loads under test. Each has a width of its own, so that it can be found in the SASS:
// payloads are 128 bits, loads that only warm a line are 64, and flags are 32.
//
// -DLOAD='"ld.global.cg"' picks the payload's load, and -DFLAG=VOLATILE the way that a flag is read.

#pragma once

#include <rig.cuh>

// DeepEP's two choices, and a switch like its DISABLE_AGGRESSIVE_PTX_INSTRS.
#ifndef LOAD
#ifdef DISABLE_AGGRESSIVE_LOAD
#define LOAD "ld.volatile.global"
#else
#define LOAD "ld.global.nc.L1::no_allocate.L2::256B"
#endif
#endif

enum Flag { ACQUIRE, VOLATILE, VOLATILE_THEN_FENCE };
#ifndef FLAG
#define FLAG ACQUIRE
#endif

constexpr long long DEADLINE_NS = 500'000'000;

__device__ inline int4 load_payload(const int4* at) {
  int4 got;
  asm volatile(LOAD ".v4.s32 {%0, %1, %2, %3}, [%4];"
               : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w)
               : "l"(at));
  return got;
}

// An ordinary load, which leaves its line in L1.
__device__ inline int touch(const int4* at) {
  int x, y;
  asm volatile("ld.global.v2.s32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(at) : "memory");
  return x ^ y;
}

__device__ inline int this_sm() {
  int sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  return sm;
}

// Wait until the flag reaches `wanted`. False means that the deadline ran out, here or elsewhere.
template <Flag HOW>
__device__ bool wait_for(const int* flag, int wanted, volatile int* stalled) {
  rig::Stopwatch wait;
  for (unsigned polls = 1;; ++polls) {
    int seen;
    if (HOW == ACQUIRE)
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    else
      asm volatile("ld.volatile.global.s32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    if (seen >= wanted) break;
    if (polls % 1024 == 0 && (*stalled || wait.ns() > DEADLINE_NS)) return *stalled = 1, false;
  }
  if (HOW == VOLATILE_THEN_FENCE) __threadfence();
  return true;
}

__device__ inline void release(int* flag, int value) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}
