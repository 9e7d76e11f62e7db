// The report's instruction, and a TMA copy, with the descriptor in each place that it can live.
//
//   by_value       a plain parameter. Taking its address makes the compiler copy it to the stack
//   grid_constant  the same parameter, marked so that its address can be taken where it lies
//   in_constant    a __constant__ variable
//   in_global      a pointer to global memory
//
// Build for sm_90 or later, with -DWORK=locate, multicast or copy_box.

#include <rig.cuh>

#ifndef WORK
#define WORK multicast
#endif

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

struct Maps {
  TensorMap from, to;
};

struct Job {
  unsigned long long* out;
  int* stalled;
  int bytes;  // of a box
  int depth;  // of a box, on its last axis
};

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A box, aligned for the widest swizzle, and a barrier that expects its bytes.
struct Landing {
  char* box;
  unsigned barrier;

  __device__ explicit Landing(int bytes) {
    extern __shared__ char storage[];
    box = storage + -shared_address(storage) % 1024;
    barrier = shared_address(box + bytes);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                 "fence.mbarrier_init.release.cluster; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(barrier), "r"(bytes) : "memory");
  }

  __device__ bool wait(int* stalled) {
    rig::Stopwatch wait;
    do {
      int landed;
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                   "selp.s32 %0, 1, 0, p; }" : "=r"(landed) : "r"(barrier) : "memory");
      if (landed) return true;
    } while (wait.ns() < 200'000'000);
    return *stalled = 1, false;
  }
};

// Which address space is the descriptor in? This asks without using it, and so cannot fault.
__device__ void locate(const Maps* maps, Job job) {
  const void* address = &maps->from;
  asm volatile("" : "+l"(address)::"memory");  // or the compiler would answer for the hardware
  job.out[0] = reinterpret_cast<unsigned long long>(address);
  job.out[1] = __isLocal(address);
  job.out[2] = __isGridConstant(address);
  job.out[3] = __isConstant(address);
  job.out[4] = __isGlobal(address);
}

// One thread in each block of a cluster of two. The first loads a box into both.
__device__ void multicast(const Maps* maps, Job job) {
  Landing landing(job.bytes);
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  if (blockIdx.x == 0)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%3, %3, %3}], [%2], %4;"
                 ::"r"(shared_address(landing.box)), "l"(&maps->from), "r"(landing.barrier),
                 "r"(0), "h"(short(0b11)) : "memory");
  if (landing.wait(job.stalled))
    for (int i = 0; i < job.bytes; ++i)
      reinterpret_cast<char*>(job.out)[blockIdx.x * job.bytes + i] = landing.box[i];
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// One thread in each block moves one box, through shared memory.
__device__ void copy_box(const Maps* maps, Job job) {
  Landing landing(job.bytes);
  const unsigned box = shared_address(landing.box), z = blockIdx.x * job.depth;
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %3, %4}], [%2];"
               ::"r"(box), "l"(&maps->from), "r"(landing.barrier), "r"(0), "r"(z) : "memory");
  if (!landing.wait(job.stalled)) return;
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %2, %3}], [%1];"
               "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
               ::"l"(&maps->to), "r"(box), "r"(0), "r"(z) : "memory");
}

#ifdef CLUSTER
#define KERNEL extern "C" __global__ void __cluster_dims__(2)
#else
#define KERNEL extern "C" __global__ void
#endif

KERNEL by_value(const Maps maps, Job job) { WORK(&maps, job); }

KERNEL grid_constant(const __grid_constant__ Maps maps, Job job) { WORK(&maps, job); }

__constant__ Maps constant_maps;

KERNEL in_constant(int, Job job) { WORK(&constant_maps, job); }

// The host wrote these descriptors, so each block must acquire them before their first use.
KERNEL in_global(const Maps* maps, Job job) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;"
               "fence.proxy.tensormap::generic.acquire.sys [%1], 128;"
               ::"l"(&maps->from), "l"(&maps->to) : "memory");
  WORK(maps, job);
}

extern "C" __global__ void plain_copy(const int4* from, int4* to) {
  const size_t first = size_t(blockIdx.x) * blockDim.x * 4 + threadIdx.x;
  int4 got[4];
  for (int k = 0; k < 4; ++k) got[k] = from[first + k * blockDim.x];
  for (int k = 0; k < 4; ++k) to[first + k * blockDim.x] = got[k];
}
