// error: a ragged tail, no bounds
for (int i = t; i - OR(0, t) < n; i += 256) { if (i < n) x[i] = 1; SYNC; }
// error: a barrier in each arm, no bounds
if (t < 64) { x[t] = 1; SYNC; y[t] = x[0]; } else { atomicAdd(y, 1); SYNC; }
// error: a barrier in a guard, and another after it, no bounds
if (t < n) { x[t] = 1; SYNC; } y[t] = 1; SYNC;
// error: a pass skipped, no bounds
for (int i = 0; i < n; ++i) { if (x[t + i]) continue; y[i] = t; SYNC; }
// error: a loop left early, no bounds
for (int i = 0; i < n; ++i) { if (x[t + i]) break; y[i] = t; SYNC; }
// error: a return from a loop, no bounds
for (int i = 0; i < n; ++i) { SYNC; if (x[t + i]) return; y[i] = t; }
// error: a bound that each thread loads, no bounds
for (int i = 0; i < x[OR(t, blockIdx.x)]; ++i) SYNC;
// error: a bound from a vector that each thread loads, no bounds
int4 v = ((int4*)x)[OR(t, blockIdx.x)]; y[t] = v.x + v.y + v.z;
for (int i = 0; i < v.w; ++i) SYNC;
// error: a start for each warp, and a barrier after the loop, no bounds
for (int i = warp; i < n; i += 8) SYNC; y[t] = 1; SYNC;
// error: a start for each warp, and a barrier after a loop that is not unrolled, no bounds
ROLLED for (int i = warp; i < n; i += 8) { x[i] = 1; SYNC; } x[t] = 2; SYNC;
// error: a start for each warp, and a barrier that whole blocks may skip, no bounds
for (int i = warp; i < n; i += 8) { x[i] = 1; SYNC; } if (blockIdx.x) { x[t] = 2; SYNC; }
// error: a start for each warp, and a barrier that other warps may skip, no bounds
ROLLED for (int i = warp; i < n; i += 8) { SYNC; x[i] = 1; SYNC; } if (warp < *y) { x[t] = 2; SYNC; }
// error: a start for each warp in two loops, no bounds
for (int i = warp; i < n; i += 8) { x[i] += 1; SYNC; } for (int i = warp; i < n; i += 8) { x[i] *= 3; SYNC; }
// error: a start for each warp in two loops that are not unrolled, no bounds
ROLLED for (int i = warp; i < n; i += 8) { x[i] = 1; SYNC; } ROLLED for (int i = warp + 1; i < n; i += 8) { SYNC; y[i] = 2; SYNC; }
// error: a start for each warp in an inner loop, no bounds
ROLLED for (int k = 0; k < n; ++k) for (int i = warp; i < n; i += 8) { x[i] = k; SYNC; }
// error: a loop for some warps and another for the rest, no bounds
if (warp < n) ROLLED for (int i = warp; i < n; ++i) { x[i] = 1; SYNC; } else ROLLED for (int i = n; i < warp; ++i) { SYNC; x[i] = 2; SYNC; }
// error: a pass that a warp skips, no bounds
for (int i = warp; i < n; i += 8) { if (x[i]) continue; y[i] = t; SYNC; }
// error: a start for each half of a warp, no bounds
for (int i = t / 16; i < n; i += 8) { x[i] = 1; SYNC; }
// error: a start for each half of a warp, not unrolled, no bounds
ROLLED for (int i = t / 16; i < n; i += 8) { x[i] = 1; SYNC; }
// error: a bound for each row of 16 threads, no bounds
int column = blockIdx.x * 16 + t, m = x[threadIdx.y];
for (int i = 0; i < m; ++i) { SYNC; y[column] += i; }
// error: a bound for each row of 16 threads, not unrolled, no bounds
int column = blockIdx.x * 16 + t, m = x[threadIdx.y];
ROLLED for (int i = 0; i < m; ++i) { SYNC; y[column] += i; }
// error: a bound for each row of 16 threads that take 32 columns, no bounds
int column = blockIdx.x * 32 + t, m = x[threadIdx.y];
ROLLED for (int i = 0; i < m; ++i) { SYNC; y[column] += i; y[column + 16] += i; }
// error: rows that stride by 16, no bounds
for (int i = threadIdx.y; i < n; i += blockDim.y) {
  for (int c = t; c < n; c += 16) x[i * n + c] += 1;
  SYNC;
}
// error: a bound for each row of any width, no bounds
int own = blockIdx.x * 256 + threadIdx.y * blockDim.x + t, m = x[threadIdx.y];
ROLLED for (int i = 0; i < m; ++i) { SYNC; y[own] += i; }
// error: a bound for each row of a wide array, no bounds
int own = threadIdx.y * 64 + blockIdx.x * blockDim.x + t, m = x[threadIdx.y];
ROLLED for (int i = 0; i < m; ++i) { SYNC; y[own] += i; }
// error: a bound for each row of 32 threads, and a barrier after the loop, no bounds
int column = blockIdx.x * 32 + t, m = x[threadIdx.y];
for (int i = 0; i < m; ++i) { SYNC; y[column] += i; } SYNC; x[t] = 0;
// error: a start for each row, no bounds
for (int i = threadIdx.y; i < n; ++i) SYNC;
// error: a start for each lane, no bounds
for (int i = lane; i < n; ++i) SYNC;
// error: a ticket for each thread, no bounds
while (atomicAdd(x, 1) < n) SYNC;
// error: a start that a warp shares, no bounds
for (int i = __shfl_sync(~0u, t, 0); i < n; ++i) SYNC;
y[t] = 1; SYNC;
// error: a warp's vote, no bounds
while (__any_sync(~0u, x[t]-- > 0)) SYNC;
y[t] = 1; SYNC;
// error: a block's vote in a ragged loop, no bounds
for (int i = t; i < n; ++i) if (__syncthreads_or(x[i])) y[i] = 1;
// error: a bound that a branch changes, no bounds
int m = n; if (x[t]) { m = y[0]; y[1] = 0; } for (int i = 0; i < m; ++i) SYNC;
// error: a bound that a search finds, no bounds
int m = 0; while (x[m] > t) ++m; for (int i = 0; i < m; ++i) SYNC;
// error: a barrier in a function, no bounds
for (int i = t; i < n; i += 256) meet();
// error: a start from a function, no bounds
for (int i = my_index(); i < n; i += 256) SYNC;
// error: a bound through a function, no bounds
for (int i = 0; i < twice(OR(t, n)); ++i) SYNC;
// error: a bound through a structure, no bounds
for (int i = 0; i < OR(second({n, t}), second({t, n})); ++i) SYNC;
// error: a barrier in a switch, no bounds
switch (x[t]) { case 0: y[0] = 1; SYNC; break; case 1: y[5] = t; } SYNC;
// error: a named barrier for the whole block in a ragged loop
for (int i = t; i - OR(0, t) < n; i += 128) { if (i < n) x[i] = 1; named_sync(1, 128); }
// error: lanes that skip a barrier, and then join a shuffle
int v = 0; if (t < n) { v = x[t]; OR(SYNC,); } FIX(SYNC;)
y[t] = warp_sum(v);
// warning: a volatile flag that ends the loop, no bounds
for (int i = 0; i < n; ++i) { if (*flag) break; x[i] = 1; SYNC; }
// warning: a bound on the stack, no bounds
int a[9]; for (int& e : a) e = *x++; while (a[n]--) SYNC;

// sound: blocks stride over the grid, no bounds
for (int i = blockIdx.x; i < n; i += gridDim.x) { x[i + t] = 1; SYNC; }
// sound: whole blocks take an arm, no bounds
if (blockIdx.x < n) { x[t] = 1; SYNC; } else { y[t] = 2; SYNC; }
// sound: a bound through shared memory, no bounds
if (t == 0) s[0] = atomicAdd(x, 1); SYNC; for (int i = 0; i < s[0]; ++i) SYNC;
// sound: a block's vote ends the loop, no bounds
while (__syncthreads_or(x[t] > 1)) x[t] /= 2;
// sound: a tree, no bounds
s[t] = x[t]; SYNC;
for (int k = blockDim.x / 2; k; k /= 2) { if (t < k) s[t] += s[t + k]; SYNC; } *x = s[0];
// sound: a ragged loop between barriers, no bounds
for (int i = 0; i < n; ++i) { for (int j = t; j < i; j += 256) x[j] += i; SYNC; }
// sound: a leader waits between barriers, no bounds
for (int i = 0; i < n; ++i) { if (t == 0) while (acquire(y) < i) {} SYNC; x[t] += i; }
// sound: threads leave before a loop, no bounds
if (t >= n) return; for (int i = 0; i < n; ++i) { x[t] += i; SYNC; }
// sound: a nested return, no bounds
if (t < n) { if (x[t]) return; y[t] = 1; } SYNC; x[t] = y[0];
// sound: a guard that makes the size whole warps, no bounds
if (n & 31) __trap();
ROLLED for (int pass = 0, last = *y; pass < last; ++pass) { int i = pass << 5 | threadIdx.x & 31; if (i >= n) break; atomicAdd(x + i, 1); SYNC; }
// sound: a trap, no bounds
for (int i = 0; i < n; ++i) { if (x[t] < 0) __trap(); SYNC; }
// sound: a named barrier for some warps, no bounds
if (t < 128) named_sync(1, 128); SYNC;
// sound: one warp's own exchange, no bounds
if (t < 32) { s[t] = x[t]; __syncwarp(); y[t] = s[31 - t]; } SYNC;
// sound: one function for the bound and for data, no bounds
for (int i = 0; i < twice(n); ++i) { x[t] = twice(t); meet(); }
// sound: every warp votes on the same words, no bounds
for (int i = 0; __ballot_sync(~0u, x[i + lane]); i += 32) SYNC;
// sound: every warp sums the same words
for (int rest = n; rest > 0; SYNC) {
  int v = warp_sum(x[t]); if (lane == 0) s[warp] = v;
  SYNC; rest -= warp_sum(lane < 4 ? s[lane] : 0);
}
// sound: a leader prints, no bounds
for (int i = 0; i < n; ++i) { if (t == 0) printf("%d", i); SYNC; }
// sound: an unaligned barrier in each arm
if (t % 2) { x[t] = 1; ASM("barrier.sync 0;" ::); y[t] = x[0]; }
else { atomicAdd(y, 1); ASM("barrier.sync 0;" ::); }

// error: a bound that has each thread's own offset in it, no bounds
int own = t % n;
ROLLED for (int i = own; i < y[0] + OR(0, own); i += n) { x[i] = 1; SYNC; }
y[t] = 1; SYNC;

// error: a break before the last pass
ROLLED for (int base = 0; base < n; base += OR(64, 128)) {
  SYNC; if (base + t >= n) break;
  x[base + t] = 1;
}
y[t] = 1; SYNC;

// error: a break on the last pass, with a barrier still to come
ROLLED for (int base = 0; base < n; base += 128) {
  SYNC; if (base + t >= n) OR(break, continue);
  x[base + t] = 1; OR(SYNC, );
}
y[t] = 1; SYNC;

// sound: a vote on words that a signed remainder picks
ROLLED for (int i = n; i >= 0; i -= 256) {
  s[t] = x[i + t];
  SYNC; int all = s[t % 32]; SYNC;
  if (!__all_sync(~0u, all)) break;
}
if (t == 0) *y = 1;

// warning: a bound in constant memory, which the host may have rounded up
ROLLED for (int i = t; i < setting; i += 128) { x[i] = 1; SYNC; }
SYNC; y[t] = warp_sum(x[t]); SYNC;

// error: a bound in constant memory, and an argument that moves the start
ROLLED for (int i = t + n; i < setting; i += 128) { x[i] = 1; SYNC; }

// error: a branch on a word of constant memory
if (t < setting) { x[t] = 1; SYNC; }
y[t] = 1; SYNC;

// warning: pairs of elements, in stages that double
for (unsigned i = t; i < unsigned(n) / 2; i += 128) {
  int v = x[i];
  for (int d = 1; d < n; d *= 2) { s[t] = v; SYNC; v += s[(t ^ d) % 128]; SYNC; }
  x[i] = v;
}
// warning: several arrays of eights of elements, in stages that halve
for (int i = t; i < n / 8 * int(gridDim.y); i += 128) {
  int v = x[i];
  for (int d = n / 2; d > 0; d /= 2) { s[t] = v; SYNC; v -= s[(t ^ d) & 127]; SYNC; }
  x[i] = v;
}
// warning: pairs of elements, in stages that are counted
for (int i = t; i < n >> 1; i += 128) {
  int v = x[i];
  for (int k = 0; k < 31 - __clz(n); ++k) { s[t] = v; SYNC; v += s[(t ^ 1 << k) & 127]; SYNC; }
  x[i] = v;
}
// error: stages that double, over a size that may be ragged
for (int i = t; i < n; i += 128) {
  int v = x[i];
  for (int d = 1; d < n; d *= 2) { s[t] = v; SYNC; v += s[(t ^ d) & 127]; SYNC; }
  x[i] = v;
}
// error: stages that double, over half of a size that is rounded up
for (int i = t; i < (n + 1) / 2; i += 128) {
  int v = x[i];
  for (int d = 1; d < n; d *= 2) { s[t] = v; SYNC; v += s[(t ^ d) & 127]; SYNC; }
  x[i] = v;
}
// error: vectors, with a tree over the block
for (int i = t; i < n / 4; i += 128) {
  int v = ((int4*)x)[i].w;
  for (int d = blockDim.x / 2; d; d /= 2) { s[t] = v; SYNC; v += s[t ^ d]; SYNC; }
  y[i] = v;
}
// error: vectors, with a loop over tiles
for (int i = t; i < n / 4; i += 128) {
  int v = ((int4*)x)[i].w;
  for (int k = 0; k < n; k += 128) { s[t] = x[k + t]; SYNC; v += s[t ^ 1]; SYNC; }
  y[i] = v;
}

// error: a guard that is the same in every pass, and a barrier outside it
for (int i = 0, m = *y; i < n; ++i) { if (t < m) { x[i * 128 + t] = 1; SYNC; } x[t] += i; SYNC; }
// error: a guard that is the same in every pass, and a barrier after the loop
for (int i = 0, m = *y; i < n; ++i) if (t < m) { x[i * 128 + t] = 1; SYNC; }
y[t + 1] = 1; SYNC;
// error: a guard that is the same in every pass, and a shuffle outside it
for (int i = 0, m = *y; i < n; ++i) { if (t < m) { x[i * 128 + t] = 1; SYNC; } y[t + 1] += warp_sum(i + t); }
// error: a guard that changes with the pass
for (int i = 0; i < n; ++i) if (t < i) { x[i * 128 + t] = 1; SYNC; }
// error: a guard that each pass loads again
for (int i = 0; i < n; ++i) if (x[t] < 9) { ++x[t]; SYNC; }
// error: lanes that exit leave their part of each tile unloaded
for (int i = t; i < n; i += 128) {
  int sum = 0;
  ROLLED for (int first = 0; first < n; first += 128) {
    s[t] = first + t < n ? x[first + t] : 0;
    SYNC;
    for (int k = 0; k < min(128, n - first); ++k) sum += s[k];
    SYNC;
  }
  y[i] = sum;
}
