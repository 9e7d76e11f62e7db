// One run of `stress`: a delay goes ahead of all the work on one stream, or on every stream.

enum { NAN_PATTERN = 0xFFFFFFFFu };

static Stress* stress;
// This lock is held during our own calls to the driver, none of which waits for the GPU.
static pthread_mutex_t stress_lock = PTHREAD_MUTEX_INITIALIZER;
static double delay_started;
static bool is_holding;  // whether work was held, and the host has not since waited for it

static bool has_run_out(void) {
  const int mode = relax_capture();
  const bool is_over = cuEventQuery(stress->delay_over) != NOT_READY;
  restore_capture(mode);
  return is_over;
}

// Make sure that a delay is running ahead of the work that is about to be queued. One delay at the
// start would be used up by the host's first wait, so a new one is queued when the last is half
// over. To release all streams at once, they all wait for a delay on the stream `gate`.
static void hold(Word stream) {
  const Word delayed = stress->gate ?: stream;
  if (now() - delay_started > 0.5e-9 * stress->delay_ns) {
    void* arguments[] = {&stress->delay_ns};
    stress->has_failed |=
        cuLaunchKernel(stress->delay_kernel, 1, 1, 1, 1, 1, 1, 0, delayed, arguments, NULL) != 0;
    cuEventRecord(stress->delay_over, delayed);
    delay_started = now();
  }
  if (stress->gate) cuStreamWaitEvent(stream, stress->delay_over, 0);
  is_holding = !has_run_out();
  stress->held += is_holding;
  ++stress->work;
}

static void stress_work(Stream stream) {
  // Only work makes a stream known here, so the streams are numbered in order of first use.
  if (stream.number <= MOST_STREAMS) {
    stress->kinds[stream.number - 1] = stream.kind;
    stress->streams = MAX(stress->streams, (int)stream.number);
  }
  const bool is_chosen = stress->delayed_kind == (int)stream.kind &&
                         stress->delayed_number == (int)stream.number_of_its_kind;
  if (is_chosen || stress->delayed_kind == DELAY_EVERY_STREAM)
    hold(stream.handle);
  else if (is_holding)
    stress->late += has_run_out();
}

static bool may_wait(const Function* function) {
  const int effect = function->effect;
  return effect == EFFECT_COPY || effect == EFFECT_FREE ||
         (effect >= EFFECT_SYNC_STREAM && effect <= EFFECT_SYNC_CONTEXT);
}

static void stress_call(const Function* function, const CallbackData* data) {
  // Memory that the driver hands out again can still hold the right answer from the last run.
  if (has_allocated(function, data) &&
      !(is_asynchronous(function) && capture_id(stream_handle(function, data)))) {
    fill_allocation(function, data, NAN_PATTERN, stress->fill_stream);
  }
  if (data->is_returning)
    count_captures(function, data);
  else if (function->effect == EFFECT_DESTROY_STREAM)
    forget_stream(data->slots[0]);
  const Stream stream =
      is_work(function) && !data->is_returning ? stream_of(function, data) : (Stream){};
  pthread_mutex_lock(&stress_lock);
  if (stream.number) stress_work(stream);
  if (data->is_returning && is_holding && may_wait(function)) is_holding = !has_run_out();
  pthread_mutex_unlock(&stress_lock);
}

static void begin_stress(void) {
  stress = settings.state;
  delay_started = 0;
  is_holding = false;
}
