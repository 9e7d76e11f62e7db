// error: a count beyond the block
x[t] = 1; named_sync(1, OR(256, 128)); y[t] = x[0];
// error: a count that is no multiple of 32
if (t < 64) { x[t] = 1; named_sync(1, OR(48, 64)); y[t] = x[0]; }
// error: an id beyond the last
x[t] = 1; named_sync(OR(16, 15), 128); y[t] = x[0];
// error: an id computed beyond the last
x[t] = 1; named_sync(OR(13, 12) + warp, 32); y[t] = x[t ^ 1];
// error: more threads than the count
s[t] = x[t]; named_sync(1, OR(64, 128)); y[t] = s[t ^ 32];
// error: fewer threads than the count
if (t < 64) { s[t] = x[t]; named_sync(1, OR(96, 64)); y[t] = s[t ^ 32]; }
SYNC;
// error: two groups with one id
s[t] = x[t]; named_sync(OR(1, 1 + t / 64), 64); y[t] = s[t ^ 32];
// error: two roles with one id
if (t < 64) { s[t] = x[t]; named_sync(1, 64); y[t] = s[t ^ 32]; }
else { x[t + 128] = n; named_sync(OR(1, 2), 64); y[t] = x[192]; }
// error: a role that uses the id of __syncthreads
if (t < 64) { s[t] = x[t]; named_sync(OR(0, 1), 64); y[t] = s[t ^ 32]; }
SYNC; x[t] = y[0];
// error: each side counts only itself
if (t < 32) { s[t] = x[t]; named_arrive(1, OR(32, 128)); } else { named_sync(1, OR(96, 128)); y[t] = s[lane]; }
// error: the sides use different ids
if (t < 64) { s[t] = x[t]; named_arrive(1, 128); } else { named_sync(OR(2, 1), 128); y[t] = s[t - 64]; }
SYNC;
// warning: a producer that arrives twice
for (int i = 0; i < n; ++i)
  if (t < 64) { x[i * 64 + t] = i; named_arrive(1, 128); FIX(named_sync(2, 128);) }
  else { named_sync(1, 128); y[t] += x[i * 64]; FIX(named_arrive(2, 128);) }
// error: a cluster's barrier in one warp
if (OR(warp == 0, true)) { x[t] = 1; cluster_sync(); }
SYNC; y[t] = x[0];
// error: a cluster's wait with no arrival
x[t] = 1; FIX(ASM("barrier.cluster.arrive;" ::);) ASM("barrier.cluster.wait;" ::); y[t] = x[0];
// error: an mbarrier that expects one arrival too many
if (t == 0) init(full, OR(129, 128));
SYNC; s[t] = x[t]; arrive(full); await(full, 0); y[t] = s[127 - t];
// error: an mbarrier that expects too few
if (t == 0) init(full, OR(96, 128));
SYNC; s[t] = x[t]; arrive(full); await(full, 0); y[t] = s[127 - t];
// error: a parity that never changes
if (t == 0) init(full, 128);
SYNC; ROLLED for (int i = 0; i < n; ++i) { arrive(full); await(full, OR(0, i & 1)); y[t] += i; SYNC; }
// error: consumers that never release a stage
if (t == 0) { init(full, 32); init(empty, 96); }
SYNC; int sum = 0;
for (int i = 0; i < n; ++i)
  if (warp == 0) { s[t] = x[i * 32 + t]; arrive(full); await(empty, i & 1); }
  else { await(full, i & 1); sum += s[lane]; FIX(arrive(empty);) }
y[t] = sum;
// error: more bytes expected than are copied
if (t == 0) {
  init(full, 1); proxy_fence();
  OR(ASM("mbarrier.expect_tx.shared.b64 [%0], 16;" :: "r"(at(full))),); bulk_load(s, x, 512, full);
}
SYNC; await(full, 0); y[t] = s[t];
// error: an mbarrier's count that is one more than any block, no bounds
if (t == 0) init(full, blockDim.x + OR(1, 0));
SYNC; x[t] = n; arrive(full); await(full, 0); y[t] = x[0];
// warning: a producer warp that fills one stage too few, no bounds
if (t == 0) { init(full, 1); init(empty, 4); }
SYNC;
if (warp == 4) { if (lane == 0) for (int i = 0; i < OR(4, 5); ++i) { await(empty, ~i & 1); arrive(full); } }
else for (int i = 0; i < 5; ++i) { await(full, i & 1); __syncwarp(); if (lane == 0) arrive(empty); }

// sound: an mbarrier for two roles of which the block is the sum, no bounds
if (t == 0) { init(full, 32); init(empty, 64); }
SYNC;
if (warp == 0) { s[t] = x[t]; arrive(full); await(empty, 0); }
else { await(full, 0); y[t] = s[lane]; arrive(empty); }
// sound: the count is of those that arrive and those that wait
if (t < 32) { s[t] = x[t]; named_arrive(1, 128); } else { named_sync(1, 128); y[t] = s[lane]; }
// sound: one id for two groups in turn
if (t < 64) { s[t] = x[t]; named_sync(1, 64); y[t] = s[t ^ 32]; }
SYNC; if (t >= 64) { s[t] = x[t]; named_sync(1, 64); y[t] = s[t ^ 32]; }
// sound: a count that follows the block, no bounds
dynamic[t] = x[t]; named_sync(1, blockDim.x); y[t] = dynamic[t ^ 1];
// sound: a count that the caller gives
if (t < n) { x[t] = 1; named_sync(1, n); y[t] = x[0]; }
// sound: an id that the caller gives
x[t] = 1; named_sync(n, 128); y[t] = x[0];
// sound: a chain of warps
if (warp) named_sync(warp, 64);
s[t] = x[t] + (warp ? s[t - 32] : 0); if (warp < 3) named_arrive(warp + 1, 64);
y[t] = s[t];
// sound: a cluster's barrier in two steps
s[t] = x[t]; ASM("barrier.cluster.arrive;" ::); x[t] = n; ASM("barrier.cluster.wait;" ::); y[t] = s[127 - t];
