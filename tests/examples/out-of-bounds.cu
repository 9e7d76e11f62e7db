// error: one word past the end
s[t + OR(129, 128)] = x[t]; s[t] = 0; SYNC; y[t] = s[255 - t];
// error: one word before the start
s[t] = x[t]; SYNC; y[t] = s[OR(t - 1, max(t - 1, 0))];
// error: an overrun under a test of the grid's end
int i = blockIdx.x * blockDim.x + t; s[t] = s[t + 128] = 0; SYNC;
if (i < n) s[2 * t + OR(2, 1)] = x[i];
SYNC; if (i < n) y[i] = s[t];
// error: the second of two buffers
for (int i = 0, b = 0; i < n; ++i, b ^= 1) {
  s[b * 128 + t + OR(1, 0)] = x[i]; SYNC; y[t] += s[b * 128 + 64];
}
// error: a ring with a stage too many
for (int i = 0; i < n; ++i) { s[i % OR(3, 2) * 128 + t] = x[i]; SYNC; y[t] += s[i % OR(3, 2) * 128]; }
// warning: fewer slots than warps
__shared__ int slots[OR(3, 4)]; int v = warp_sum(x[t]); if (lane == 0) slots[warp] = v;
SYNC; y[t] = slots[t % 3];
// error: an overrun that no block avoids, no bounds
s[t] = x[t]; SYNC; y[t] = s[OR(256, 255) - t];
// error: a tile's last column, no bounds
__shared__ int tile[16][16]; int a = blockIdx.x * 16 + t, b = blockIdx.y * 16 + threadIdx.y;
tile[threadIdx.y][t + OR(1, 0)] = x[b * 512 + a]; SYNC; y[b * 512 + a] = tile[t][threadIdx.y];
// error: a local array
int own[8];
ROLLED for (int i = 0; i < OR(9, 8); ++i) own[i] = x[i];
y[t] = own[t % 8];
// warning: a block of the array's length, no bounds
s[t + OR(1, 0)] = x[t]; FIX(SYNC;) OR(SYNC; y[t] = s[t + 1], y[t] = s[t]);
// warning: the grid's index in a shared array
int i = blockIdx.x * 256 + t; s[OR(i, t)] = x[i]; SYNC; y[i] = s[OR(i, t) ^ 1];
// warning: a mask that is wider than the array
s[t] = s[t + 128] = 0; SYNC; atomicAdd(s + (x[t] >> 8 & OR(511, 255)), 1); SYNC; y[t] = s[t];
// warning: a row times a width
x[OR(blockIdx.x, size_t(blockIdx.x)) * n + t] = 1;
// warning: long rows of a fixed length
x[OR(int, size_t)(blockIdx.x) * 65536 + t] = 1;
// warning: the step of a grid-stride loop
ROLLED for (OR(int, long) i = blockIdx.x * 128 + t; i < n; i += gridDim.x * 128) x[i] = 1;
// warning: a size that the kernel caps too high
__shared__ int some[100]; int m = min(n, OR(120, 100)); if (t < m) some[t] = x[t];
SYNC; if (t < m) y[t] = some[m - 1 - t];
// warning: a signed byte as an index
s[t] = s[t + 128] = 0; SYNC; atomicAdd(s + ((OR(signed, unsigned) char*)x)[t], 1); SYNC; y[t] = s[t];
// warning: an index of 32 bits under a size of 64
size_t i = OR(blockIdx.x, size_t(blockIdx.x)) * blockDim.x + t; if (i < pinned.opaque[0]) x[i] = 1;

// sound: the caller keeps a size within the array
for (int i = t; i < n; i += 128) s[i] = x[i];
SYNC; if (t < n) y[t] = s[t];
// sound: the caller keeps the threads within the array
__shared__ int some[40]; if (t < n) some[t] = x[t];
SYNC; if (t < n) y[t] = some[n - 1 - t];
// sound: the caller keeps the data within the array
s[t] = s[t + 128] = 0; SYNC; atomicAdd(s + x[t], 1); SYNC; y[t] = s[t];
// sound: meant for a block of 81, no bounds
__shared__ int cells[81]; cells[t] = x[t]; SYNC; y[t] = cells[80 - t];
// sound: meant for a block of 12 x 12, no bounds
__shared__ int tile[12][12]; tile[threadIdx.y][t] = x[threadIdx.y * 12 + t];
SYNC; y[threadIdx.y * 12 + t] = tile[t][threadIdx.y];
// sound: an offset that is tested against a size
int i = blockIdx.x * y[0] + t; if (i < n) x[i] = 1;
// sound: a loop that is unrolled past the end of a short array
int own[6];
_Pragma("unroll 8") for (int i = 0; i < n; ++i) own[i] = x[i];
y[t] = own[t % 6];
// sound: the caller keeps a window's radius within the array
int own[9], count = 0;
for (int a = -n; a <= n; ++a) for (int b = -n; b <= n; ++b) own[count++] = x[a * 64 + b];
y[t] = own[t % 9];
