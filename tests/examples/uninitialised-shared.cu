// warning: a tile's tail
if (t < n) s[t] = x[t]; FIX(else s[t] = 0;)
SYNC; for (int k = 64; k; k /= 2) { if (t < k) s[t] += s[t + k]; SYNC; }
if (t == 0) *y = s[0];
// warning: a tile's tail times zero
float* tile = (float*)s; if (t < n) tile[t] = x[t]; FIX(else tile[t] = 0;)
SYNC; float sum = 0;
for (int k = 0; k < 128; ++k) sum += tile[k] * (k < n ? y[k] : 0.f);
((float*)x)[t] = sum;
// error: more slots read than there are warps
int v = warp_sum(x[t]); if (lane == 0) s[warp] = v;
SYNC; y[t] = warp_sum(OR(true, lane < 4) ? s[lane] : 0);
// error: the same, with a slot for each warp of the largest block
__shared__ int slots[32]; int v = warp_sum(x[t]); if (lane == 0) slots[warp] = v;
SYNC; y[t] = warp_sum(OR(true, lane < blockDim.x / 32) ? slots[lane] : 0);
// error: a counter that is never cleared
FIX(if (t == 0) s[0] = 0; SYNC;) atomicAdd(s, x[t]); SYNC; y[t] = s[0];
// error: half of a histogram cleared
s[t] = 0; FIX(s[t + 128] = 0;) SYNC; atomicAdd(s + (x[t] & 255), 1); SYNC; y[t] = s[t] + s[t + 128];
// error: an accumulator
FIX(s[t] = 0;) for (int i = 0; i < n; ++i) s[t] += x[i * 128 + t];
SYNC; y[t] = s[127 - t];
// error: a word that is compared and swapped
if (t < OR(127, 128)) s[t] = x[t];
SYNC; if (t % 2 == 0) { int a = s[t], b = s[t + 1]; if (a > b) { s[t] = b; s[t + 1] = a; } }
SYNC; y[t] = s[t];
// error: a total that no block clears, no bounds
FIX(if (t == 0) s[0] = 0; SYNC;) atomicAdd(s, x[t]); SYNC; y[t] = s[0];
// error: one halo missing
s[t + 1] = x[t]; if (t == 0) s[0] = 0; FIX(if (t == 127) s[129] = 0;)
SYNC; y[t] = s[t] + s[t + 2];
// warning: warps that leave before they write
if (warp >= n) { FIX(if (lane == 0) s[warp] = 0;) return; }
int v = warp_sum(x[t]); if (lane == 0) s[warp] = v;
SYNC; if (t == 0) *y = s[0] + s[1] + s[2] + s[3];
// warning: a word that only a match sets
FIX(if (t == 0) s[0] = -1; SYNC;) if (t == n) s[0] = x[t];
SYNC; y[t] = s[0];
// warning: a flag that is raised and never lowered
FIX(if (t == 0) s[0] = 0; SYNC;) if (x[t] > n) s[0] = n;
SYNC; y[t] = s[0];
// warning: set in the first block only
if (t == 0 && OR(blockIdx.x == 0, true)) s[0] = x[0];
SYNC; y[t] = s[0] + x[t];
// warning: a copy of the tail skipped
if (t < n) copy(s + t, x + t); FIX(else s[t] = 0;)
commit(); await_copies<0>(); SYNC; y[t] = s[127 - t];

// sound: the tail is read and thrown away
if (t < n) s[t] = x[t];
SYNC; int v = s[t ^ 1]; y[t] = (t ^ 1) < n ? v : 0;
// sound: only what was written is read
if (t < n) s[t] = x[t];
SYNC; int sum = 0;
for (int k = 0; k < min(n, 128); ++k) sum += s[k];
y[t] = sum;
// sound: padding
if (t < 120) s[t / 15 * 16 + t % 15] = x[t];
SYNC; if (t < 120) y[t] = s[t % 8 * 16 + t / 8];
// sound: a tree that guards its partners
if (t < n) s[t] = x[t];
SYNC; for (int k = 64; k; k /= 2) { if (t < k && t + k < n) s[t] += s[t + k]; SYNC; }
if (t == 0 && n > 0) *y = s[0];
// sound: an inverse permutation
s[x[t]] = t; SYNC; y[t] = s[t];
// sound: a table that the data index, no bounds
for (int i = t; i < n; i += blockDim.x) dynamic[i] = x[i];
SYNC; y[t] = dynamic[y[t]];
// sound: meant for a block of 256, no bounds
s[t] = x[t]; SYNC; y[t] = s[255 - t];
// sound: meant for a block of 96, no bounds
__shared__ int some[96]; some[t] = x[t]; SYNC; y[t] = some[95 - t];
