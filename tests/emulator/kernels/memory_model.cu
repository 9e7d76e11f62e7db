// Kernels that PTX's memory model decides, in the form of faults.cu and with its names and launch.
// An example whose title ends in "in one block" is also given to `check`.

// RACE: a relaxed arrival at the cluster's barrier, in one block
s[t] = x[g];
ASM(OR("barrier.cluster.arrive.relaxed;", "barrier.cluster.arrive;") "barrier.cluster.wait;" ::);
y[g] = s[127 - t];

// RACE: a fence for mbarriers alone before a relaxed arrival, in one block
s[t] = x[g]; ASM(OR("fence.mbarrier_init.release.cluster;", "fence.acq_rel.cluster;") ::);
ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
y[g] = s[127 - t];

// RACE: a store between the fence and the relaxed arrival, in one block
FIX(s[t] = x[g];) __threadfence_block(); OR(s[t] = x[g], 0);
ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
y[g] = s[127 - t];

// MBARRIER_NOT_READY: an mbarrier that a relaxed arrival announces, in one block
if (t == 0) { init(full, 128); FIX(ASM("fence.mbarrier_init.release.cluster;" ::);) }
ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);
s[t] = x[g]; arrive(full); await(full, 0); y[g] = s[127 - t];

// RACE: a relaxed arrival at an mbarrier, in one block
if (t == 0) init(full, 128);
SYNC; s[t] = x[g]; FIX(ASM("fence.release.sync_restrict::shared::cta.cluster;" ::);)
ASM("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];" :: "r"(at(full)));
await(full, 0); y[g] = s[127 - t];

// RACE: a relaxed wait at an mbarrier, in one block
if (t == 0) init(full, 128);
SYNC; s[t] = x[g]; arrive(full);
ASM("{ .reg .pred p; top: mbarrier.try_wait.parity.relaxed.cta.shared.b64 p, [%0], 0; @!p bra top; }"
    :: "r"(at(full)));
FIX(ASM("fence.acquire.sync_restrict::shared::cluster.cluster;" ::);) y[g] = s[127 - t];

// clean: a relaxed arrival that only expects a bulk load's bytes, in one block
if (t == 0) init(full, 1);
SYNC;
if (t == 0) ASM("mbarrier.arrive.expect_tx.relaxed.cta.shared.b64 _, [%2], 512;"
                "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];"
                :: "r"(at(s)), "l"(x), "r"(at(full)));
await(full, 0); y[g] = s[t];

// NO_PROXY_FENCE_AFTER_WRITE: a proxy fence for global memory before a bulk store
s[t] = x[g]; ASM(OR("fence.proxy.async.global;", "fence.proxy.async.shared::cta;") ::); SYNC;
if (t == 0) { bulk_store(y + 128 * b, s, 512); await_stores(); }

// NO_PROXY_FENCE_AFTER_WRITE: a proxy fence for shared memory before a bulk load
if (t == 0) init(full, 1);
y[g] = x[g]; ASM(OR("fence.proxy.async.shared::cta;", "fence.proxy.async.global;") ::); SYNC;
if (t == 0) bulk_load(s, y + 128 * b, 512, full);
await(full, 0); word[g] = s[t];

// COPY_IN_FLIGHT: a flag after a wait for a bulk store's source
s[t] = x[g]; proxy_fence(); SYNC;
if (g == 0) { bulk_store(y, s, 512); OR(await_stores, finish_stores)(); release(word, 1); }
if (b == 1) { while (!acquire(word)) {} y[g] = y[t]; }

// RACE: a fence for shared memory before a flag for another block
if (g == 0) {
  y[0] = x[0]; ASM(OR("fence.release.sync_restrict::shared::cta.cluster;", "fence.release.gpu;") ::);
  flag[0] = 1;
}
if (g == 128) { while (!acquire(word)) {} y[1] = y[0]; }

// RACE: flags order the first and the last of three readers
if (t == 0 && b < 3) { y[b] = x[0]; release(word + b, 1); }
if (g == 3 * 128) { while (!acquire(word) || !acquire(word + 2) FIX(|| !acquire(word + 1))) {} x[0] = 1; }

// RACE: a named barrier orders the first and the last of three readers, in one block
if (t == 0) s[0] = n;
SYNC;
if (warp < 3) y[g] = s[0];
if (OR(warp != 1, true)) named_sync(1, OR(96, 128));
if (t == 96) s[0] = 1;

// RACE: an mbarrier orders the first and the last of three readers, in one block
if (t == 0) { s[0] = n; init(full, OR(2, 3)); }
SYNC;
if (lane == 0 && warp < 3) { y[g] = s[0]; if (OR(warp != 1, true)) arrive(full); }
if (t == 96) { await(full, 0); ((char*)s)[2] = 1; }

// RACE_IN_WARP: a __syncwarp orders the first and the last of three readers, in one block
if (t == 0) s[0] = n;
SYNC;
if (t < 3) y[g] = s[0];
if (t < 3 && OR(t != 1, true)) __syncwarp(OR(5, 7));
if (t == 0) s[0] = 1;

// RACE: one of many sums is not fenced before its ticket
if (t == 0) {
  atomicAdd(y, x[b]); if (OR(b != 3, true)) __threadfence();
  if (atomicAdd(word, 1) == gridDim.x - 1) { __threadfence(); y[1] = y[0]; }
}
