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
