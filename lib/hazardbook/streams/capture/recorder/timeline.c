// The buffers for CUPTI's activity records, for `timeline`. CUPTI asks for one inside a launch.

enum { ACTIVITY_BYTES = 8 << 20 };

static Vector filled_buffers;  // of Range

EXPORT void request_buffer(void** buffer, size_t* size, size_t* most_records) {
  *buffer = allocated(malloc(*size = ACTIVITY_BYTES));
  *most_records = 0;
}

EXPORT void complete_buffer(Word context, uint32_t stream, Word buffer, size_t size,
                            size_t filled) {
  lock();
  PUSH(Range, filled_buffers, {buffer, buffer + filled});
  unlock();
}

// Take a filled buffer, and return whether there was one. Give it to `free_buffer` afterwards.
EXPORT int take_buffer(Range* buffer) {
  lock();
  const bool has_one = filled_buffers.size;
  if (has_one) {
    filled_buffers.size -= sizeof(Range);
    *buffer = ITEMS(Range, filled_buffers)[COUNT(Range, filled_buffers)];
  }
  unlock();
  return has_one;
}

EXPORT void free_buffer(void* buffer) { free(buffer); }
