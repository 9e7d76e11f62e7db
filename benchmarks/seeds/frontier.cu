// One level of a breadth-first search. The lanes that find a new vertex share one atomic.
// Launch: --grid 2 --block 64 --args int[400]=random(0,300),int[100]=iota,int[300]=-1,int[300],int[1],100,4,1
__global__ void frontier(const int* neighbours, const int* current, int* levels, int* next, int* next_size,
                         int size, int degree, int level) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
  for (int e = 0; e < degree; ++e) {
    const int vertex = i < size ? neighbours[current[i] * degree + e] : -1;
    const bool is_new = vertex >= 0 && atomicCAS(&levels[vertex], -1, level) == -1;
    const unsigned finders = __ballot_sync(0xffffffff, is_new);
    if (is_new) {
      const int leader = __ffs(finders) - 1;
      int start = 0;
      if (lane == leader) start = atomicAdd(next_size, __popc(finders));
      start = __shfl_sync(finders, start, leader);
      next[start + __popc(finders & ((1u << lane) - 1))] = vertex;
    }
  }
}
