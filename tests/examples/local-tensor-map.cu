// error: a parameter passed by value
fetch(OR(&map, &pinned));
// error: through a function
fetch_apart(OR(&map, &pinned));
// error: an edited copy
Map edited = pinned; edited.opaque[0] = n; fetch(&edited);
// error: one of two
fetch(n ? OR(&map, &pinned) : &fixed_map);

// sound: a map in global memory
acquire_map((Map*)x + n); fetch((Map*)x + n);
// error: a load with a cache hint, as CUTLASS's have
ASM("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
    " [%0], [%1, {0}], [%0], %2;" :: "r"(0), "l"(OR(&map, &pinned)), "l"(0x1000000000000000));
