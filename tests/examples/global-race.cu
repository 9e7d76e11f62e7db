// error: a wavefront with no barrier
for (int k = 1; k < n; ++k) { x[k * 256 + t + 1] = x[(k - 1) * 256 + t] + 1; FIX(SYNC;) }
// error: a wavefront in a table whose width is an argument
int width = y[0];
for (int k = 1; k < n; ++k) { x[(size_t)k * width + t + 1] = x[(size_t)(k - 1) * width + t] + 1; FIX(SYNC;) }
// error: a reversal in place
int v = x[127 - t]; FIX(SYNC;) x[t] = v;
// error: an exchange through global memory within each warp
x[t] = y[t]; FIX(__syncwarp();) y[t] = x[t ^ 1];
// error: a total with no atomic
OR(*y += x[t], atomicAdd(y, x[t]));
// error: each block adds to the total with no atomic
int v = warp_sum(x[blockIdx.x * 128 + t]); if (t == 0) OR(*y += v, atomicAdd(y, v));
// error: a total that the first thread clears
int i = blockIdx.x * blockDim.x + t; if (OR(i == 0, false)) *y = 0;
if (i < n) atomicMax(y, x[i]);
// error: a shift in place
int i = blockIdx.x * blockDim.x + t; if (i < n) OR(x, y)[i] = x[i + 4];
// warning: a shift in place, which a small size makes a copy of one part to another
int i = blockIdx.x * blockDim.x + t; if (i < n) OR(x, y)[i] = x[i + 128];
// warning: a part that is added to another, if the caller keeps it short enough
int i = blockIdx.x * blockDim.x + t; if (i < OR(n, min(n, 100))) x[i] += x[i + 100];
// warning: a maximum that is tested and then set
int v = x[t]; OR(if (v > *y) *y = v, atomicMax(y, v));
// error: an atomic for one block on a word for all
OR(atomicAdd_block, atomicAdd)(y, x[blockIdx.x * 128 + t]);
// error: neighbours in a row that is chosen by an argument, no bounds
int* row = x + (size_t)n * y[0]; int v = row[t + 1]; FIX(SYNC;) row[t] = v;
// error: a word that only one of its writers locks
if (t == 0) { while (atomicCAS(y, 0, 1)) {} __threadfence(); *x = 1; __threadfence(); atomicExch(y, 0); }
else if (t == 32) x[OR(0, 1)] = 2;
// error: a volatile word that only one of its writers locks
if (t == 0) { while (atomicCAS(y, 0, 1)) {} __threadfence(); *flag = 1; __threadfence(); atomicExch(y, 0); }
else if (t == 32) flag[OR(0, 1)] = 2;
// error: a volatile store beside an atomic
if (t == 0) atomicAdd((int*)flag, n); else if (t == 32) OR(*flag = 2, atomicAdd((int*)flag, 2));
// warning: a histogram in global memory
int i = blockIdx.x * blockDim.x + t; if (i < n) OR(++y[x[i]], atomicAdd(y + x[i], 1));
// warning: results that leave the block out
y[OR(0, blockIdx.x * 128) + t] = x[blockIdx.x * 128 + t];
// warning: a barrier that is taken to order the grid
int i = blockIdx.x * blockDim.x + t; x[i] = y[i]; SYNC; y[i] = x[OR(i ^ 128, i ^ 1)];
// error: a stencil in place, no bounds
int i = blockIdx.x * blockDim.x + t, j = blockIdx.y * blockDim.y + threadIdx.y;
if (i > 0 && j > 0 && i < n && j < n) OR(x, y)[j * n + i] = x[j * n + i - 1] + x[(j - 1) * n + i];
// error: a reversal in place of as many as the caller says
int i = blockIdx.x * blockDim.x + t; if (i < n) OR(x, y)[i] = x[n - 1 - i];
// warning: sums for as many channels as the caller says
int i = blockIdx.x * blockDim.x + t; OR(y[i % n] += x[i], atomicAdd(y + i % n, x[i]));
// warning: two halves that only a small grid keeps apart
int i = blockIdx.x * blockDim.x + t; OR(x, y)[i] += x[i + 128];
// error: one thread takes a lock for its block, and the rest go on
if (t == 0) { while (atomicCAS(y, 0, 1)) {} __threadfence(); }
FIX(SYNC;) x[t] += n; __threadfence(); SYNC; if (t == 0) atomicExch(y, 0);
// warning: one thread waits for a flag, and the rest go on
if (t == 0) { while (!acquire((int*)flag)) {} }
FIX(SYNC;) y[blockIdx.x * 128 + t] = x[t];
// warning: a turn that is passed on by an ordinary store
if (t == 0) {
  while (acquire(y) != blockIdx.x) {}
  *x += n; __threadfence(); OR(*y = blockIdx.x + 1, atomicExch(y, blockIdx.x + 1));
}
// warning: a store after the unlock
if (t == 0) {
  while (atomicCAS(y, 0, 1)) {}
  __threadfence(); int v = *x + n; FIX(*x = v;) __threadfence(); atomicExch(y, 0); OR(*x = v,);
}
// warning: a throttle that only one thread waits for
if (t == 0) { while (acquire(y) + 8 < blockIdx.x) {} }
FIX(SYNC;) x[blockIdx.x * 128 + t] += n; __threadfence(); SYNC; if (t == 0) atomicAdd(y, 1);

// sound: a word of the block's own, stored both under a lock and after it
if (t == 0) {
  while (atomicCAS(y, 0, 1)) {}
  __threadfence(); x[blockIdx.x] = y[1]++; __threadfence(); atomicExch(y, 0); x[blockIdx.x] += n;
}
// sound: all store one value
*y = n; x[blockIdx.x * 128 + t] = t;
// sound: any thread of the grid raises a flag
if (x[blockIdx.x * 128 + t] > n) *y = 1;
// sound: an update in place with a grid-stride loop
for (size_t i = blockIdx.x * blockDim.x + t; i < n; i += gridDim.x * blockDim.x) x[i] *= 2;
// sound: a scatter in global memory
y[x[t]] = t;
// sound: a scatter of vectors that keeps one member of each
int4* to = (int4*)y + x[blockIdx.x * 128 + t];
int kept = to->w; x[blockIdx.x * 128 + t] = 0; *to = make_int4(t, n, lane, kept);
// sound: the rows of a sparse matrix
for (int j = y[t]; j < y[t + 1]; ++j) x[j] *= 2;
// sound: strides that the caller gives, no bounds
x[(size_t)threadIdx.y * y[0] + (size_t)t * y[1] + (size_t)blockIdx.x * y[2]] += n;
// sound: one row is added to another
x[(size_t)y[0] * n + 127 - t] += x[(size_t)y[1] * n + t];
// sound: segments that each block looks up
for (int i = t; i < y[2 * blockIdx.x + 1]; i += 128) x[y[2 * blockIdx.x] + i] += 1;
// sound: meant for a block of 96, by its index, no bounds
x[blockIdx.x * 96 + t] += 1;
// sound: a swap that starts from a plain read
int old = *y, seen;
do { seen = old; old = atomicCAS(y, seen, seen * 3 + x[t]); } while (old != seen);
// sound: a row that a warp reduces in place
int* row = x + warp * 32; int v = warp_sum(row[lane]); if (lane == 0) row[0] = v;
// sound: a lock with a block's scope
if (lane == 0) {
  while (atomicCAS_block(y, 0, 1)) {}
  __threadfence_block(); *x += t; __threadfence_block(); atomicExch_block(y, 0);
}
// sound: a cluster's barrier orders its blocks
x[blockIdx.x * 128 + t] = t; cluster_sync(); y[blockIdx.x * 128 + t] = x[(blockIdx.x ^ 1) * 128 + t];
// sound: a stride that has to exceed a product of sizes
int stride = y[0], count = y[1] * n; if (stride == 0) stride = count;
for (int i = t; i < count; i += 128) x[blockIdx.x * (size_t)stride + i] *= 2;
// sound: a ring whose mask the caller gives
x[(blockIdx.x * 128 + t) & n] += 1;
// sound: the upper half is added to the lower
int i = blockIdx.x * 128 + t; if (i + n < y[0]) x[i] += x[i + n];
// sound: the others fetch an input while one thread waits
if (t == 0) { while (!acquire((int*)flag)) {} }
int v = x[t]; SYNC; y[blockIdx.x * 128 + t] = v * x[t + 128];
// sound: meant for a block of 3, by its index, no bounds
x[blockIdx.x * 3 + t] += 1;
// warning: a column's sum, in a grid that may be one block high, no bounds
int j = blockIdx.x * blockDim.x + t, sum = 0;
for (int i = blockIdx.y * blockDim.y + threadIdx.y; i < n; i += gridDim.y * blockDim.y) sum += x[i * 4096L + j];
if (threadIdx.y == 0) y[j] = sum;
