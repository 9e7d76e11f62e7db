// The same result as scan.cu with no barrier at all: a warp takes a row, and a ballot does the scan.
//
// Launch with any block size that is a multiple of 32, and at least one warp for each row.

constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int IN_FLIGHT = 10;  // 16-byte loads that a lane issues before it looks at the first

struct RowScan {
  int* rank;
  int lane;
  int total = 0;

  // Each lane brings N consecutive entries, the first at position i.
  template <int N>
  __device__ void take(const int (&entries)[N], int i) {
    int before = total;
    for (int entry : entries) {
      const unsigned lanes = __ballot_sync(ALL_LANES, entry != -1);
      before += __popc(lanes & ((1u << lane) - 1));
      total += __popc(lanes);
    }
    for (int k = 0; k < N; ++k)
      if (entries[k] != -1) rank[i + k] = before++;
  }
};

extern "C" __global__ void __launch_bounds__(1024)
tuned(const int* table, int* rank, int* count, int nall, int rows) {
  const size_t row = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  if (row >= rows) return;
  const int lane = threadIdx.x % 32;
  const int* entries = table + row * nall;
  RowScan scan{rank + row * nall, lane};

  // A head up to a 128-byte boundary, a body of 16-byte quads in whole cache lines, and a tail.
  const int head = min(nall, int(-(row * nall) % 32));
  const int quads = (nall - head) / 4;
  const int tail = head + 4 * quads + lane;
  const int4* body = reinterpret_cast<const int4*>(entries + head);
  const int last = tail < nall ? entries[tail] : -1;

  scan.take({lane < head ? entries[lane] : -1}, lane);
  for (int base = 0; base < quads; base += 32 * IN_FLIGHT) {
    int4 loaded[IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k) {
      const int quad = base + 32 * k + lane;
      loaded[k] = quad < quads ? __ldcs(body + quad) : int4{-1, -1, -1, -1};
    }
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k) {
      const auto [x, y, z, w] = loaded[k];
      if (__any_sync(ALL_LANES, (x & y & z & w) != -1))  // neighbours are rare
        scan.take({x, y, z, w}, head + 4 * (base + 32 * k + lane));
    }
  }
  scan.take({last}, tail);
  if (lane == 0) count[row] = scan.total;
}

// Not a scan, but the least that any scan must do: read the table, and store once for each
// neighbour. Each thread takes eight quads.
extern "C" __global__ void __launch_bounds__(1024)
read_and_scatter(const int4* table, int* rank, long long quads) {
  const long long first = 8LL * blockIdx.x * blockDim.x + threadIdx.x;
  int4 loaded[8];
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const long long quad = first + k * blockDim.x;
    loaded[k] = quad < quads ? __ldcs(table + quad) : int4{-1, -1, -1, -1};
  }
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const int entries[] = {loaded[k].x, loaded[k].y, loaded[k].z, loaded[k].w};
    for (int i = 0; i < 4; ++i)
      if (entries[i] != -1) rank[4 * (first + k * blockDim.x) + i] = entries[i];
  }
}
