// error: a bulk store of what threads wrote
s[t] = x[t]; FIX(proxy_fence();) SYNC; if (t == 0) { bulk_store(y, s, 512); await_stores(); }
// error: an ordinary fence in its place
s[t] = x[t]; OR(__threadfence(), proxy_fence()); SYNC; if (t == 0) { bulk_store(y, s, 512); await_stores(); }
// error: a fence before the writes
proxy_fence(); s[t] = x[t]; FIX(proxy_fence();) SYNC; if (t == 0) { bulk_store(y, s, 512); await_stores(); }
// error: a fence in one warp only
s[t] = x[t]; if (OR(warp == 0, true)) proxy_fence();
SYNC; if (t == 0) { bulk_store(y, s, 512); await_stores(); }
// error: a fence on the first pass only
for (int i = 0; i < n; ++i) {
  s[t] = x[t] + i; if (OR(i == 0, true)) proxy_fence();
  SYNC; if (t == 0) { bulk_store(y + i * 128, s, 512); await_stores(); }
  SYNC;
}
// error: a row for each warp
s[t] = x[t]; FIX(proxy_fence();) __syncwarp(); if (lane == 0) { bulk_store(y + t, s + t, 128); await_stores(); }
// error: a load changed in place and stored
if (t == 0) { init(full, 1); proxy_fence(); bulk_load(s, x, 512, full); }
SYNC; await(full, 0); s[t] *= 2; FIX(proxy_fence();) SYNC;
if (t == 0) { bulk_store(y, s, 512); await_stores(); }
// error: a bulk load over zeros
if (t == 0) { init(full, 1); proxy_fence(); }
SYNC; s[t] = 0; FIX(proxy_fence();) SYNC; if (t == 0) bulk_load(s, x, 256, full);
await(full, 0); y[t] = s[t];
// warning: a bulk load over what threads read
if (t == 0) { init(full, 1); proxy_fence(); }
SYNC;
for (int i = 0; i < n; ++i) {
  if (t == 0) bulk_load(s, x + i * 128, 512, full);
  await(full, i & 1); y[t] += s[t]; FIX(proxy_fence();) SYNC;
}
// warning: a map from the host
FIX(acquire_map((Map*)x);) fetch((Map*)x);
// error: a map edited with no release
point_map((Map*)x, y); FIX(release_map();) acquire_map((Map*)x); fetch((Map*)x);
// error: a map edited with no acquire
point_map((Map*)x, y); release_map(); FIX(acquire_map((Map*)x);) fetch((Map*)x);
// warning: one of two maps acquired
acquire_map((Map*)x); FIX(acquire_map((Map*)y);) fetch((Map*)x); fetch((Map*)y);

// sound: the leader fences after the barrier
s[t] = x[t]; SYNC; if (t == 0) { proxy_fence(); bulk_store(y, s, 512); await_stores(); }
// sound: bulk in and bulk out
if (t == 0) { init(full, 1); proxy_fence(); bulk_load(s, x, 512, full); await(full, 0); bulk_store(y, s, 512); await_stores(); }
// sound: threads use another part
s[128 + t] = x[t]; if (t == 0) { init(full, 1); bulk_load(s, x, 512, full); }
SYNC; await(full, 0); y[t] = s[t] + s[255 - t];
// sound: maps in parameters and constants
fetch(&pinned); fetch(&fixed_map);

// error: a fence for global memory before a bulk store
s[t] = x[t]; ASM(OR("fence.proxy.async.global;", "fence.proxy.async.shared::cta;") ::); SYNC;
if (t == 0) { bulk_store(y, s, 512); await_stores(); }
// error: a fence for shared memory before a bulk load of what threads wrote
if (t == 0) init(full, 1);
x[t] = n; ASM("fence.proxy.async.shared::cta;" ::); FIX(ASM("fence.proxy.async.global;" ::);) SYNC;
if (t == 0) bulk_load(s, x, 512, full);
await(full, 0); y[t] = s[t];
// warning: a map that is acquired only for some arguments
if (OR(n > 5, true)) acquire_map((Map*)x);
fetch((Map*)x);
// sound: one thread acquires a map for the block
if (t == 0) acquire_map((Map*)x);
SYNC; if (t == 32) fetch((Map*)x);
// sound: a bulk load of the half that threads do not write
if (t == 0) init(full, 1);
x[128 + t] = n; SYNC; if (t == 0) bulk_load(s, x, 512, full);
await(full, 0); y[t] = s[t];
