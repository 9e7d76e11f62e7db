// note: a wait for anyone, no bounds
while (acquire(x) != n) {}

// sound: a wait within the block
if (t == 0) s[0] = 0;
SYNC; if (t == 0) *(volatile int*)s = 1;
if (t == 64) { while (!*(volatile int*)s) {} y[t] = x[t]; }
// sound: a wait for a flag in global memory that only the same block sets
if (t == 0) release(y + blockIdx.x, 1);
if (t == 64) while (!acquire(y + blockIdx.x)) {}
