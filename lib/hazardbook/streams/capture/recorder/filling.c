// Filling new memory with a pattern, for `stress` and for `poison`.

static bool fill(Range range, uint32_t word, Word stream) {
  const Word words = (range.end - range.start) / 4, rest = range.start + 4 * words;
  return !(words && cuMemsetD32Async(range.start, word, words, stream)) &&
         !(rest < range.end && cuMemsetD8Async(rest, word, range.end - rest, stream));
}

// Fill what a driver call has just allocated. Memory that is not stream-ordered may first be used
// on any stream, so it is filled on `own_stream`, and the host waits for that.
static bool fill_allocation(const Function* function, const CallbackData* data, uint32_t word,
                            Word own_stream) {
  const Range range = allocated_by(function, data->slots);
  const int mode = relax_capture();
  const bool is_filled = is_asynchronous(function)
                             ? fill(range, word, stream_handle(function, data))
                             : fill(range, word, own_stream) && !cuStreamSynchronize(own_stream);
  restore_capture(mode);
  return is_filled;
}

// Whether the call has just allocated device memory.
static bool has_allocated(const Function* function, const CallbackData* data) {
  const bool is_pinned = function->form == FORM_PINNED || function->form == FORM_REGISTERED;
  return function->effect == EFFECT_ALLOCATE && !is_pinned && data->is_returning && !*data->status;
}
