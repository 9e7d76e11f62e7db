// error: no barrier after a write
s[t] = x[t]; FIX(SYNC;) y[t] = s[127 - t];
// error: a leader's broadcast
if (t == 0) s[0] = x[blockIdx.x]; FIX(SYNC;) y[t] = s[0];
// error: a tile refilled on the next pass
int sum = 0;
for (int i = 0; i < n; ++i) { s[t] = x[i * 128 + t]; SYNC; sum += s[t ^ 77]; FIX(SYNC;) }
y[t] = sum;
// error: a tile of a ragged array
int sum = 0;
for (int base = 0; base < n; base += 128) {
  if (base + t < n) s[t] = x[base + t];
  SYNC;
  for (int k = 0; k < min(128, n - base); ++k) sum += s[k] * t;
  FIX(SYNC;)
}
y[t] = sum;
// error: a scan in place
s[t] = x[t]; SYNC;
for (int d = 1; d < 128; d *= 2) { int v = t >= d ? s[t - d] : 0; FIX(SYNC;) s[t] += v; SYNC; }
y[t] = s[t];
// error: a tree with one barrier outside its loop
s[t] = x[t]; SYNC;
for (int k = blockDim.x / 2; k; k /= 2) { if (t < k) s[t] += s[t + k]; FIX(SYNC;) }
SYNC; if (t == 0) *y = s[0];
// error: a volatile tail that trusts lockstep
volatile int* v = s; v[t] = x[t]; SYNC;
if (t < 32) for (int k = 32; k; k /= 2) { int a = v[t] + v[t + k]; FIX(__syncwarp();) v[t] = a; FIX(__syncwarp();) }
if (t == 0) *y = v[0];
// error: an exchange within each warp
s[t] = x[t]; FIX(__syncwarp();) y[t] = s[t ^ 1];
// error: __syncwarp where warps exchange
s[t] = x[t]; OR(__syncwarp(), SYNC); y[t] = s[t ^ 32];
// error: __syncwarp for half of a warp
s[t] = x[t]; __syncwarp(OR(lane < 16 ? 0xffffu : 0xffff0000u, ~0u)); y[t] = s[t ^ 16];
// error: a fence is no barrier
s[t] = x[t]; OR(__threadfence_block(), SYNC); y[t] = s[127 - t];
// error: scratch used by two reductions
auto total = [&](int v) {
  v = warp_sum(v); FIX(SYNC;)
  if (lane == 0) s[warp] = v;
  SYNC; return warp_sum(lane < 4 ? s[lane] : 0);
};
int mean = total(x[t]) / 128; y[t] = total((x[t] - mean) * (x[t] - mean));
// error: a histogram cleared too late
s[t] = 0; FIX(SYNC;) atomicAdd(s + (t * 7 & 127), x[t]); SYNC; y[t] = s[t];
// error: a histogram read too early
s[t] = 0; SYNC; atomicAdd(s + (x[t] & 127), 1); FIX(SYNC;) y[t] = s[t];
// error: a sum with no atomic
if (t == 0) s[0] = 0;
SYNC; OR(s[0] += x[t], atomicAdd(s, x[t])); SYNC; y[t] = s[0];
// error: every warp writes one slot
int v = warp_sum(x[t]); if (lane == 0) s[OR(0, warp)] = v;
SYNC; y[t] = s[0];
// error: a flag cleared while it is tested
do {
  FIX(SYNC;) if (t == 0) s[0] = 0;
  SYNC; if (x[t] > 1) { x[t] /= 2; s[0] = 1; }
  SYNC;
} while (s[0]);
// error: a queue's head moved on while it is read
for (;;) {
  if (t == 0) s[0] = atomicAdd(y, 1);
  SYNC; int job = s[0]; FIX(SYNC;)
  if (job >= n) break;
  x[job * 128 + t] += 1;
}
// error: a halo
s[t + 1] = x[t]; if (t == 0) s[0] = 0;
SYNC; if (t == 0) s[129] = 0;
FIX(SYNC;) y[t] = s[t] + s[t + 2];
// error: two views of memory that is sized at launch
int* a = dynamic; short* b = (short*)(dynamic + OR(64, 128));
a[t] = x[t]; b[t] = t; SYNC; y[t] = a[127 - t] + b[127 - t];
// error: a union's members
s[t] = x[t]; SYNC; int v = s[127 - t]; FIX(SYNC;) ((char*)s)[t] = v; SYNC; y[t] = ((char*)s)[t ^ 64];
// error: vectors written and words read
if (t < 64) ((int4*)s)[t] = ((int4*)x)[t];
FIX(SYNC;) y[t] = s[t + 128];
// error: a barrier that only some launches have
s[t] = x[t]; if (OR(n > 1000, true)) SYNC;
y[t] = s[127 - t];
// error: a race that only a large argument reaches
if (n > 5000) { s[t] = x[t]; FIX(SYNC;) y[t] = s[127 - t]; }
// error: a race in the last block only
if (blockIdx.x == gridDim.x - 1) { s[t] = x[t]; FIX(SYNC;) y[t] = s[127 - t]; }
// error: two buffers and a third pass
int sum = 0;
ROLLED for (int i = 0; i < n; ++i) {
  s[OR(i / 2 % 2, i % 2) * 128 + t] = x[i * 128 + t]; SYNC; sum += s[OR(i / 2 % 2, i % 2) * 128 + 127 - t];
}
y[t] = sum;
// error: a copy that nobody waits for
copy(s + t, x + t); commit(); FIX(await_copies<0>();) SYNC; y[t] = s[127 - t];
// error: a copy that was never committed
copy(s + t, x + t); FIX(commit();) await_copies<0>(); SYNC; y[t] = s[127 - t];
// error: a wait for one's own copies only
copy(s + t, x + t); commit(); await_copies<0>(); FIX(SYNC;) y[t] = s[127 - t];
// error: a pipeline that waits for one group too few
int sum = 0; copy(s + t, x + t); commit();
for (int i = 1; i < n; ++i) {
  copy(s + i % 2 * 128 + t, x + i * 128 + t); commit(); await_copies<OR(2, 1)>(); SYNC;
  sum += s[(i - 1) % 2 * 128 + 127 - t]; SYNC;
}
await_copies<0>(); y[t] = sum;
// error: a pipeline that refills a stage too soon
int sum = 0; copy(s + t, x + t); commit();
for (int i = 1; i < n; ++i) {
  copy(s + i % 2 * 128 + t, x + i * 128 + t); commit(); await_copies<1>(); SYNC;
  sum += s[(i - 1) % 2 * 128 + 127 - t]; FIX(SYNC;)
}
await_copies<0>(); y[t] = sum;
// error: a named barrier for each half
s[t] = x[t]; named_sync(1 + t / 64, 64); y[t] = s[t ^ OR(64, 32)];
// error: a write after the arrival
if (t < 64) { FIX(s[t] = x[t];) named_arrive(1, 128); OR(s[t] = x[t],); }
else { named_sync(1, 128); y[t] = s[t - 64]; }
// error: an mbarrier that is not waited for
if (t == 0) init(full, 128);
SYNC; s[t] = x[t]; arrive(full); FIX(await(full, 0);) y[t] = s[127 - t];
// error: an mbarrier that is used before it is initialised
if (t == 0) init(full, 128);
FIX(SYNC;) s[t] = x[t]; arrive(full); await(full, 0); y[t] = s[127 - t];
// error: an mbarrier that is waited for before it is initialised
if (t == 0) { init(full, 1); proxy_fence(); bulk_load(s, x, 512, full); }
FIX(SYNC;) await(full, 0); y[t] = s[t];
// error: a guarded transposition, no bounds
__shared__ int tile[32][33]; int a = threadIdx.x, b = threadIdx.y;
if (a < n && b < n) tile[b][a] = x[b * n + a];
FIX(SYNC;) if (a < n && b < n) y[b * n + a] = tile[a][b];
// error: an mbarrier at which a leader arrives for all
if (t == 0) init(full, 1);
SYNC; s[t] = x[t]; FIX(SYNC;) if (t == 0) arrive(full);
await(full, 0); y[t] = s[127 - t];
// error: a producer that does not wait for its consumers
if (t == 0) { init(full, 32); init(empty, 96); }
SYNC; int sum = 0;
for (int i = 0; i < 4; ++i)
  if (warp == 0) { s[t] = x[i * 32 + t]; arrive(full); FIX(await(empty, i & 1);) }
  else { await(full, i & 1); sum += s[lane]; arrive(empty); }
y[t] = sum;
// error: a bulk load that is read at once
if (t == 0) { init(full, 1); proxy_fence(); bulk_load(s, x, 512, full); }
SYNC; FIX(await(full, 0);) y[t] = s[t]; await(full, 0);
// error: a bulk store whose source is overwritten
for (int i = 0; i < n; ++i) {
  s[t] = x[t] + i; proxy_fence(); SYNC;
  if (t == 0) { bulk_store(y + i * 128, s, 512); FIX(await_stores();) }
  SYNC;
}
await_stores();
// error: a block of any size, no bounds
dynamic[t] = x[t]; FIX(SYNC;) y[t] = dynamic[blockDim.x - 1 - t];
// error: a transpose, no bounds
int(*tile)[17] = (int(*)[17])dynamic;
tile[threadIdx.y][t] = x[threadIdx.y * n + t]; FIX(SYNC;) y[threadIdx.y * n + t] = tile[t][threadIdx.y];
// error: a matrix product, no bounds
__shared__ int a[16][16], b[16][16]; int row = threadIdx.y, sum = 0;
for (int k0 = 0; k0 < n; k0 += 16) {
  a[row][t] = x[row * n + k0 + t]; b[row][t] = x[(k0 + row) * n + t]; SYNC;
  for (int k = 0; k < 16; ++k) sum += a[row][k] * b[k][t];
  FIX(SYNC;)
}
y[row * n + t] = sum;
// error: a table filled by a strided loop, no bounds
for (int i = t; i < n; i += blockDim.x) dynamic[i] = x[i];
FIX(SYNC;) int sum = 0;
for (int i = 0; i < n; ++i) sum += dynamic[i] * t;
y[t] = sum;
// error: a bitonic sort
s[t] = x[t]; SYNC;
ROLLED for (int k = 2; k <= 128; k *= 2) { ROLLED for (int j = k / 2; j; j /= 2) {
  int other = t ^ j;
  if (other > t && (s[t] > s[other]) == !(t & k)) { int a = s[t]; s[t] = s[other]; s[other] = a; }
  FIX(SYNC;)
} SYNC; }
y[t] = s[t];
// error: a barrier that a null pointer skips
s[t] = x[t]; if (OR(flag, true)) { s[t] += *flag; SYNC; }
y[t] = s[127 - t];
// error: a barrier that a float of zero skips
s[t] = x[t]; if (OR(((float*)y)[0] != 0.f, true)) { s[t] += x[t + 128]; SYNC; }
y[t + 1] = s[127 - t];
// error: a barrier in a loop that makes no passes
s[t] = x[t]; for (int i = 0; i < n - 31; i += 32) { y[t] += i; SYNC; }
FIX(SYNC;) x[t] = s[127 - t];
// error: a race in one particular block
int i = blockIdx.x * 128 + t;
if (blockIdx.x * 128 < n) { s[t] = x[i]; if (OR(blockIdx.x != 37, true)) SYNC; y[i] = s[127 - t]; }
// error: a race where two integers differ
s[t] = x[t]; if (OR(n == map.opaque[0], true)) SYNC;
y[t] = s[127 - t];
// error: a race in the hundredth pass
ROLLED for (int i = 0; i < n; ++i) { s[t] = x[i]; SYNC; y[t] += s[127 - t]; if (OR(i != 99, true)) SYNC; }
// error: a scan in place at an offset that is an argument, no bounds
int* cells = dynamic + n; cells[t] = x[t]; SYNC;
for (int d = 1; d < n; d *= 2) { int v = t >= d ? cells[t - d] : 0; FIX(SYNC;) cells[t] += v; SYNC; }
y[t] = cells[t];
// error: a shared histogram with no atomic
s[t] = 0; SYNC; OR(++s[x[t] & 127], atomicAdd(s + (x[t] & 127), 1)); SYNC; y[t] = s[t];
// error: a sum with no atomic in a block of any size, no bounds
if (t == 0) s[0] = 0;
SYNC; OR(s[0] += x[t], atomicAdd(s, x[t])); SYNC; y[t] = s[0];
// error: an array that gives away a block of one warp, no bounds
__shared__ int few[32];
for (int i = 0; i < n; ++i) { few[t] = x[i * 32 + t]; SYNC; y[t] += few[0]; FIX(SYNC;) }
// error: an accumulator that wmma stores
ASM("wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1}, 16;"
    :: "r"(at(dynamic + warp * 256)), "r"(x[t]));
FIX(__syncwarp();) y[t] = dynamic[warp * 256 + lane * 7];
// warning: a rare value in the data
s[t] = x[t]; SYNC; if (y[t] == 12345) s[t] = 0;
FIX(SYNC;) y[t] = s[127 - t];
// warning: two shifts round a ring
s[t] = 0; SYNC; s[(t + n) & 127] = x[t]; FIX(SYNC;) y[t] = s[(t + (int)map.opaque[0]) & 127];
// warning: a block's barrier before a neighbour's memory is read
s[t] = x[t]; OR(SYNC, cluster_sync()); y[t] = in_block(s, ~blockIdx.x & 1)[t]; cluster_sync();
// warning: a block that exits while its neighbour reads
s[t] = x[t]; cluster_sync(); y[t] = in_block(s, ~blockIdx.x & 1)[t]; FIX(cluster_sync();)
// warning: a cluster's barrier before the write
cluster_sync(); s[t] = x[t]; FIX(cluster_sync();) y[t] = in_block(s, ~blockIdx.x & 1)[t]; cluster_sync();
// error: a shift by as much as the caller says
s[t] = x[t]; FIX(SYNC;) if (t >= n) y[t] = s[t - n];
// warning: groups that the caller may keep within a warp
s[t] = s[t + 128] = x[t]; OR(__syncwarp(), SYNC);
if (t % n == 0) { int v = 0; for (int k = 0; k < n; ++k) v += s[t + k]; y[t] = v; }
// error: two buffers, of which the first is refilled only for a large size
ROLLED for (int i = 0; i < n / 128; ++i) {
  s[(i + 1) % 2 * 128 + t] = x[i]; if (i < 2) SYNC; FIX(SYNC;)
  y[t] += s[(i + 1) % 2 * 128 + 127 - t];
}
// warning: a rotation by as much as the caller says
s[t] = x[t]; FIX(SYNC;) y[t] = s[(t + n) % 128];
// error: the only barrier of a sum by warps, no bounds
int v = warp_sum(x[t]); if (lane == 0) s[warp] = v;
FIX(SYNC;) if (warp == 0) y[t] = warp_sum(t < blockDim.x / 32 ? s[t] : 0);

// sound: all write the same value
s[0] = n; SYNC; y[t] = s[0];
// sound: any thread raises a flag
if (t == 0) s[0] = 0;
SYNC; if (x[t] > n) s[0] = 1;
SYNC; y[t] = s[0];
// sound: each thread has its own column
for (int i = 0; i < 2; ++i) s[i * 128 + t] = x[i * 128 + t];
y[t] = s[(n & 1) * 128 + t];
// sound: neighbouring bytes
((char*)s)[t] = x[t]; SYNC; y[t] = s[t / 4];
// sound: a scatter by a permutation
s[t] = 0; SYNC; s[x[t]] = t; SYNC; y[t] = s[t];
// sound: a compaction by tickets
if (t == 0) s[255] = 0;
SYNC; if (x[t] & 1) s[atomicAdd(s + 255, 1)] = t;
SYNC; if (t < s[255]) y[t] = s[t];
// sound: a compaction by ballots
u32 kept = __ballot_sync(~0u, x[t] & 1);
if (x[t] & 1) s[warp * 32 + __popc(kept & ((1u << lane) - 1))] = t;
__syncwarp(); if (lane < __popc(kept)) y[t] = s[t];
// sound: a vote is a barrier
s[t] = x[t]; int many = __syncthreads_count(x[t] > 0); y[t] = s[127 - t] + many;
// sound: a cluster's barrier orders the block too
s[t] = x[t]; cluster_sync(); y[t] = s[127 - t];
// sound: a flag in shared memory
volatile int* ready = s + 255; if (t == 0) *ready = 0;
SYNC;
if (t == 0) { s[0] = x[0]; __threadfence_block(); *ready = 1; }
if (t == 64) { while (!*ready) {} __threadfence_block(); *y = s[0]; }
// sound: a lock in shared memory
if (t == 0) s[0] = s[1] = 0;
SYNC;
if (lane == 0) {
  while (atomicCAS(s, 0, 1)) {}
  __threadfence_block(); s[1] += x[t]; __threadfence_block(); atomicExch(s, 0);
}
SYNC; y[t] = s[1];
// sound: red and black cells in turn
s[t] = x[t]; SYNC;
for (int i = 0; i < n; ++i) { if (t % 2 == i % 2 && t > 0 && t < 127) s[t] = s[t - 1] + s[t + 1]; SYNC; }
y[t] = s[t];
// sound: regions whose offset is an argument, no bounds
for (int i = t; i < n; i += blockDim.x) { dynamic[i] = x[i]; dynamic[n + i] = y[i]; }
SYNC; for (int i = t; i < n; i += blockDim.x) y[i] = dynamic[2 * n - 1 - i] * dynamic[i];
// sound: two regions that are large enough for the sizes in use, no bounds
for (int i = t; i < n; i += blockDim.x) { dynamic[i] = x[i]; dynamic[8192 + i] = y[i]; }
SYNC; for (int i = t; i < n; i += blockDim.x) y[i] = dynamic[n - 1 - i] * dynamic[8192 + i];
// sound: a warp or a block, as the launch has it, no bounds
dynamic[t] = x[t]; if (blockDim.x > 32) SYNC; else __syncwarp();
y[t] = dynamic[blockDim.x - 1 - t];
// sound: meant for one warp, no bounds
__shared__ int few[32]; few[t] = x[t]; __syncwarp(); y[t] = few[31 - t];
// sound: a second array that starts where the caller says
dynamic[t] = x[t]; if (t < n) dynamic[n + t] = t;
SYNC; if (t < n) y[t] = dynamic[n - 1 - t] + dynamic[2 * n - 1 - t];
// sound: a tile with a halo, in a block of 144
__shared__ int tile[8][26]; const int row = threadIdx.y; tile[row + 1][t + 1] = x[row * 24 + t];
if (row == 0) tile[0][t + 1] = 0;
SYNC; y[row * 24 + t] = tile[row][t + 1];
