// warning: a volatile flag
if (t == 0) { x[blockIdx.x] = n; FIX(__threadfence();) flag[blockIdx.x] = 1; }
// warning: a flag set by an exchange
if (t == 0) { x[blockIdx.x] = n; FIX(__threadfence();) atomicExch(y + blockIdx.x, 1); }
// warning: a fence after the flag
if (t == 0) { x[blockIdx.x] = n; FIX(__threadfence();) *flag = 1; __threadfence(); }
// warning: a fence for the block only
if (t == 0) { x[blockIdx.x] = n; OR(__threadfence_block(), __threadfence()); *flag = 1; }
// warning: a barrier and no fence
x[t] = n; FIX(__threadfence();) SYNC; if (t == 0) flag[blockIdx.x] = 1;
// warning: a fence and no barrier
x[t] = n; __threadfence(); FIX(SYNC;) if (t == 0) flag[blockIdx.x] = 1;
// error: a release and no barrier
for (int i = t; i < n; i += 128) x[i] = i;
FIX(SYNC;) if (t == 0) release(y, 1);
// error: a lane that speaks for its warp
x[t] = n; FIX(__syncwarp();) if (lane == 0) release(y + warp, 1);
// error: a warp's barrier where the block wrote
x[t] = n; OR(__syncwarp(), SYNC); if (t == 0) release(y, 1);
// error: the last block's ticket
if (t == 0) { x[blockIdx.x] = n; FIX(__threadfence();) s[0] = atomicInc((u32*)y, gridDim.x) == gridDim.x - 1; }
SYNC; if (s[0]) { __threadfence(); y[t + 1] = x[t]; }
// error: a ticket taken before the block has written
x[blockIdx.x * 128 + t] = n; __threadfence(); FIX(SYNC;)
if (t == 0) s[0] = atomicAdd(y, 1);
SYNC; if (s[0] == gridDim.x - 1) { __threadfence(); y[t + 1] = x[t]; }
// error: a count down to the last
if (t == 0) { x[blockIdx.x] = n; FIX(__threadfence();) if (atomicSub(y, 1) == 1) { __threadfence(); y[1] = x[0] + x[1]; } }
// error: an unlock
if (t == 0) { while (atomicCAS(y, 0, 1)) {} __threadfence(); x[0] += n; FIX(__threadfence();) atomicExch(y, 0); }
// error: an unlock by a plain store
if (t == 0) { while (atomicCAS(y, 0, 1)) {} __threadfence(); x[0] += n; OR(*y = 0, release(y, 0)); }
// error: a barrier for the grid
x[blockIdx.x * 128 + t] = n; SYNC;
if (t == 0) { FIX(__threadfence();) atomicAdd(y, 1); while (acquire(y) < gridDim.x) {} }
SYNC; flag[t] = x[t];
// error: a chain of blocks
if (t == 0) {
  while (blockIdx.x && !acquire(y + blockIdx.x - 1)) {}
  x[blockIdx.x + 1] = x[blockIdx.x] + n; FIX(__threadfence();) atomicExch(y + blockIdx.x, 1);
}
// error: one field of those that the receiver reads
if (blockIdx.x) { while (!acquire(y)) {} int2 both = *(int2*)x; y[t + 1] = both.x + both.y; }
else if (t == 0) { x[1] = n; FIX(__threadfence();) *(volatile int*)y = 1; }
// warning: a write between the fence and the flag
if (t == 0) { x[0] = n; __threadfence(); x[1] = n; FIX(__threadfence();) *flag = 1; }

// sound: a leader's fence after a barrier covers the block
x[t] = n; SYNC; if (t == 0) { __threadfence(); *flag = 1; }
// sound: a field that the receiver does not read
if (blockIdx.x) { while (!acquire(y)) {} y[t + 1] = x[1]; } else if (t == 0) { x[0] = n; *(volatile int*)y = 1; }
// sound: a count that nobody waits for
x[t] = n; atomicAdd(y, 1);
// sound: a ticket for a slot
x[t] = n; y[1 + atomicAdd(y, 1)] = t;
// sound: a ticket for work
for (int job; (job = atomicAdd(y, 1)) < n;) x[job] += 1;
// sound: a maximum
x[t] += 1; atomicMax(y, x[t]);
// sound: each thread has a flag of its own
x[t] = n; release(y + t, 1);
// sound: the leader wrote it all
if (t == 0) { for (int i = 0; i < n; ++i) x[i] = i; release(y, 1); }
// sound: the flag carries the data
x[t] = n; flag[t] = y[t] | 1;
// sound: a key claimed, and then its value
if (atomicCAS(y + (x[t] & 1023), -1, x[t]) == -1) x[t + 128] = t;
