// note: threads return when the block's queue of work runs out
for (;;) {
  SYNC; if (t == 0) s[0] = atomicAdd(y, 128);
  SYNC; int job = s[0] + t;
  if (job >= n) return;
  x[job] = 1;
}
// note: threads return when a queue runs out, and skip some of its jobs
for (;;) {
  SYNC; if (t == 0) s[0] = atomicAdd(y, 128);
  SYNC; int job = s[0] + t;
  if (job >= n) return;
  int v = x[job];
  if (v < 0) continue;
  x[job] = v / n;
  if (v % n == 3) continue;
  x[job + n] = n / v;
}
// note: some threads leave, no bounds
if (OR(t, blockIdx.x) >= n) return; x[t] = 1; SYNC; y[t] = x[0];
// note: whole warps leave, no bounds
if (warp >= n) return; x[t] = 1; SYNC; y[t] = x[0];
// note: whole warps leave a loop, no bounds
for (int i = warp; i < n; i += 8) SYNC;
// note: whole warps leave a loop that is not unrolled, no bounds
ROLLED for (int i = warp; i < n; i += 8) { x[i] = 1; SYNC; }
// note: whole warps leave a loop that is unrolled twice, no bounds
_Pragma("unroll 2") for (int i = warp; i < n; i += 8) {
  s[t] = x[i]; SYNC;
  y[i * 32 + lane] = s[t ^ 1]; SYNC;
}
// note: whole warps leave a loop that is unrolled three times, no bounds
_Pragma("unroll 3") for (int i = warp; i < n; i += 8) { x[i] = 1; SYNC; }
// note: whole warps leave a loop whose bound they load, no bounds
int m = x[warp], sum = 0; for (int i = 0; i < m; ++i) { SYNC; sum += y[i]; } x[t + 32] = sum;
// note: whole warps leave a loop that follows a barrier, no bounds
x[t] = 1; SYNC; for (int i = __shfl_sync(~0u, t, 0); i < n; ++i) { y[i] = x[0]; SYNC; }
// note: rows of 32 threads leave a loop, no bounds
int column = blockIdx.x * 32 + t, m = x[threadIdx.y];
for (int i = 0; i < m; ++i) { SYNC; y[column] += i; }
// note: rows of 32 threads leave a loop that is not unrolled, no bounds
int column = blockIdx.x * 32 + t, m = x[threadIdx.y];
ROLLED for (int i = 0; i < m; ++i) { SYNC; y[column] += i; }
// note: rows of a shared tile leave a loop, no bounds
__shared__ int tile[32][32]; int row = threadIdx.y, m = x[row], sum = 0;
ROLLED for (int i = 0; i < m; ++i) { SYNC; tile[row][t] = y[i]; SYNC; sum += tile[row][0]; }
y[blockIdx.x * blockDim.x + t] = sum;
// note: rows that stride by 32 leave a loop, no bounds
for (int i = threadIdx.y; i < n; i += blockDim.y) {
  for (int c = t; c < n; c += 32) x[i * n + c] += 1;
  SYNC;
}
// note: a guard that is the same in every pass
for (int i = 0, m = *y; i < n; ++i) if (t < m) { x[i * 128 + t] += 1; SYNC; }
// note: a guard that is the same in every pass of two loops
for (int k = 0, m = *y; k < m; ++k)
  for (int i = 0; i < n; ++i) if (t < n) { s[t] = x[i * 128 + t]; SYNC; y[t + 1] += s[0] * k; SYNC; }
// note: a guard that is the same in every pass, around a vote
ROLLED for (int i = 0, m = *y; i < n; ++i) if (t < m) { SYNC; x[i * 128 + t] = __any_sync(~0u, x[t]); }
