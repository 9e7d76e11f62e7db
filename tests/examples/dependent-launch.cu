// warning: a load above the wait
FIX(await_predecessor();) int v = x[t]; OR(await_predecessor(),); y[t] = v;
// warning: a length that decides an early return
FIX(await_predecessor();) if (t >= *x) return;
await_predecessor(); y[t] = 1;
// warning: a copy started above the wait
FIX(await_predecessor();) copy(s + t, x + t); commit(); await_predecessor(); await_copies<0>(); y[t] = s[t];
// warning: a counter taken above the wait
FIX(await_predecessor();) int job = atomicAdd(x, 1); await_predecessor(); y[job] = 1;
// warning: a wait in one role only
if (warp == 0) { await_predecessor(); y[t] = x[t]; } else { FIX(await_predecessor();) y[t] = x[t] * n; }
// warning: a leader waits for nobody else
if (t == 0) await_predecessor();
FIX(SYNC;) y[t] = x[t];
// warning: a wait at the end of the first pass
FIX(await_predecessor();) ROLLED for (int i = 0; i < n; ++i) { y[i] = x[i]; await_predecessor(); }
// warning: a non-coherent load below the wait
await_predecessor(); y[t] = OR(__ldg(x + t), x[t]);

// sound: no wait, so no overlap
y[t] = __ldg(x + t);
// sound: a leader waits for the block
if (t == 0) await_predecessor();
SYNC; y[t] = x[t];
// sound: a wait that the host switches on
if (n) await_predecessor();
y[t] = x[t];
// sound: only the warps that wait go on to read
if (t < 64) await_predecessor();
s[t] = n; if (warp < 2) y[t] = x[t];
// sound: only arguments and shared memory above the wait
s[t] = n + fixed_map.opaque[t & 15]; SYNC; await_predecessor(); y[t] = x[t] + s[127 - t];
// warning: a non-coherent load above the wait
FIX(await_predecessor();) int v = OR(__ldg(x + t), x[t]); OR(await_predecessor(),); y[t] = v;
