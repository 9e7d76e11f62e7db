// Which stream a call names.

typedef struct {
  Word handle;          // LEGACY or PER_THREAD in place of a null handle
  Word context, green;  // a stream of a green context has the primary context, and the green one
  uint32_t number;      // from 1. Unlike the handle, it is never used for another stream
  uint32_t kind, number_of_its_kind;
} Stream;

static Table streams;
static uint32_t streams_of_kind[STREAM_KINDS], streams_numbered;
static atomic_int captures;  // how many graphs are being captured

static Word stream_handle(const Function* function, const CallbackData* data) {
  Word handle = 0;
  if (function->form == FORM_CONFIGURED)
    handle = word_at(data->slots[0] + 8 * function->stream);
  else if (is_asynchronous(function))
    handle = data->slots[function->stream];
  return handle ?: function->per_thread ? PER_THREAD : LEGACY;
}

static Word stream_key(Word handle, const CallbackData* data) {
  if (handle > PER_THREAD) return handle;
  Word current = 0;  // CUPTI gives the primary context even if a green one is current
  cuCtxGetCurrent(&current);
  return mixed(mixed(data->context_id, current), handle == PER_THREAD ? self.number : 0) |
         1ull << 63;
}

static Stream described(Word handle, const CallbackData* data) {
  Stream stream = {handle, .kind = STREAM_BLOCKING};
  unsigned flags = 0;
  if (cuStreamGetCtx_v2(handle, &stream.context, &stream.green)) {
    stream.context = data->context;
    stream.green = 0;
  }
  if (handle == LEGACY && !stream.green) stream.kind = STREAM_LEGACY;
  if (handle > PER_THREAD && !cuStreamGetFlags(handle, &flags) && flags & NON_BLOCKING)
    stream.kind = STREAM_NON_BLOCKING;
  return stream;
}

static Stream stream_with(Word handle, const CallbackData* data) {
  const Word key = stream_key(handle, data);
  lock();
  Stream* known = find(&streams, key);
  Stream stream = known ? *known : (Stream){};
  unlock();
  if (stream.number) return stream;
  stream = described(handle, data);
  lock();
  if (!(known = find_or_add(&streams, key, sizeof stream))->number) {
    stream.number = ++streams_numbered;
    stream.number_of_its_kind = ++streams_of_kind[stream.kind];
    *known = stream;
    const Word kind = stream.kind;
    const Record record = {RECORD_STREAM, .stream = stream.number, 0, stream.context, stream.green};
    if (settings.folder) write_record(record, &kind, sizeof kind);
  }
  stream = *known;
  unlock();
  return stream;
}

// The call's stream. Its number is 0 if it is capturing a graph, and so runs nothing.
static Stream stream_of(const Function* function, const CallbackData* data) {
  const Word handle = stream_handle(function, data);
  return captures && capture_id(handle) ? (Stream){handle} : stream_with(handle, data);
}

// Call it before the stream is destroyed, since another thread can then get the same handle.
static Stream forget_stream(Word handle) {
  lock();
  const Stream *known = find(&streams, handle), gone = known ? *known : (Stream){};
  erase(&streams, handle);
  unlock();
  return gone;
}

// Call it as a driver call returns. Even an end that fails ends its capture.
static void count_captures(const Function* function, const CallbackData* data) {
  lock();
  if (function->effect == EFFECT_BEGIN_CAPTURE && !*data->status) ++captures;
  if (function->effect == EFFECT_END_CAPTURE && captures) --captures;
  unlock();
}

static void forget_streams(void) {
  clear(&streams);
  memset(streams_of_kind, 0, sizeof streams_of_kind);
  streams_numbered = captures = 0;
}
