// note: some threads leave, no bounds
if (OR(t, blockIdx.x) >= n) return; x[t] = 1; SYNC; y[t] = x[0];
// note: whole warps leave, no bounds
if (warp >= n) return; x[t] = 1; SYNC; y[t] = x[0];
