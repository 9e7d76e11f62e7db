// error: a volatile poll, no bounds
while (!*flag) {} FIX(__threadfence();) y[t] = x[t];
// error: a leader's poll and a barrier, no bounds
if (t == 0) { while (*flag != n) {} FIX(__threadfence();) } SYNC; y[t] = x[t];
// error: a poll by an atomic, no bounds
while (!OR(atomicAdd(y, 0), acquire(y))) {} flag[t] = x[t];
// error: a lock, no bounds
while (atomicCAS(y, 0, 1)) {} FIX(__threadfence();) x[0] += 1; __threadfence(); atomicExch(y, 0);
// error: a poll with a deadline, no bounds
for (int i = 0; !*flag && i < n; ++i) {} y[t] = OR(x[t], __ldcg(x + t));
// error: a fence for the block only, no bounds
while (!*flag) {} OR(__threadfence_block(), __threadfence()); y[t] = x[t];
// error: a fence before the wait, no bounds
__threadfence(); while (!*flag) {} y[t] = x[t];
// error: writer and reader in one kernel, no bounds
if (blockIdx.x) { while (!*flag) {} FIX(__threadfence();) y[t] = x[t]; }
else { x[t] = 1; __threadfence(); SYNC; *flag = 1; }
// error: a non-coherent poll, no bounds
while (!OR(__ldg(x), acquire(x))) __nanosleep(10); *y = 1;
// error: a non-coherent read of what the block wrote, no bounds
x[t] = n; SYNC; y[t] = OR(__ldg(x + t / 2), x[t / 2]);
// error: a non-coherent read of what another block wrote, no bounds
if (blockIdx.x) { while (!acquire(y)) {} *flag = __ldg(x + t); } else x[t] = 1;
// warning: a non-coherent read after someone else's flag, no bounds
while (!acquire(y)) {} flag[t] = OR(__ldg(x + t), x[t]);
// warning: a non-coherent read of a neighbour's output, no bounds
x[t] = __ldg(x + t + OR(1, 0)) + 1;

// sound: a read before the wait, no bounds
y[t] = x[t]; while (!*flag) {}
// sound: a compare-and-swap loop, no bounds
int a = *y, b; do { b = a; a = atomicCAS(y, b, b * n); } while (a != b); *flag = x[t];
// sound: a search, no bounds
int i = 0; while (__ldg(x + i)) ++i; *y = i;
// sound: a non-coherent input, no bounds
y[t] = __ldg(x + t);
// sound: the flag carries its own news, as in CUB's look-back, no bounds
int seen; while (!(seen = flag[blockIdx.x - 1])) {} flag[blockIdx.x] = seen + 1; y[t] = x[t];
// sound: a wait at an mbarrier that reads its deadline, as cuda::barrier's can
if (t == 0) init(full, 128);
SYNC; arrive(full);
while (!has_passed(full, 0)) if (clock64() > x[0]) __trap();
y[t] = x[t];
