// Making the traced program run one stream at a time, so that a write can be blamed on one kernel.
//
// Every wait has a deadline, so kernels that wait for each other, or for the host, still finish. A
// stream is "overdue" from when a wait for it times out until it is next seen to be idle.

// In seconds: for work that was queued earlier, for the launch at hand, and in place of either
// while some stream is overdue.
static const double EARLIER_WORK_TIMEOUT = 1, LAUNCH_TIMEOUT = 0.25, SHORT_TIMEOUT = 0.02;
// More work than this could take longer than EARLIER_WORK_TIMEOUT. Each piece counts as some bytes.
enum { MOST_DEFERRED_BYTES = 1 << 28, BYTES_OF_A_PIECE = 1 << 16 };

// Its holder alone may queue work or free memory. It also guards the rest of this file.
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static Vector overdue;  // of handles
static struct {
  Word context, stream, bytes;
} deferred;  // the work that has not been waited for

// A thread goes on without its turn if that does not come in time.
static bool take_turn(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  const long nanoseconds = deadline.tv_nsec + 1e9 * LAUNCH_TIMEOUT;
  deadline.tv_sec += nanoseconds / 1000000000;
  deadline.tv_nsec = nanoseconds % 1000000000;
  return !pthread_mutex_timedlock(&turn, &deadline);
}

static void end_turn(void) { pthread_mutex_unlock(&turn); }

static double timeout_of(double usual) { return overdue.size ? SHORT_TIMEOUT : usual; }

// Returns whether the stream is idle.
static bool wait_for(Word stream, double timeout) {
  Word* kept = ITEMS(Word, overdue);
  bool is_overdue = false;
  FOR_EACH(Word, each, overdue) {
    if (!wait_until_idle(*each, 0)) {
      is_overdue |= *each == stream;
      *kept++ = *each;
    }
  }
  overdue.size = (char*)kept - overdue.bytes;
  if (is_overdue) return false;
  if (wait_until_idle(stream, timeout_of(timeout))) return true;
  PUSH(Word, overdue, stream);
  return false;
}

static void wait_for_deferred(Word context) {
  if (deferred.stream && deferred.context == context)
    wait_for(deferred.stream, EARLIER_WORK_TIMEOUT);
  deferred.stream = deferred.bytes = 0;
}

// Put off the wait for this stream until another is used. Returns false if it cannot be put off.
static bool defer_wait(Word context, Word stream, Word bytes) {
  // PER_THREAD would name another stream on another thread. And by then a stream could have joined
  // a capture, which a query would invalidate.
  if (stream == PER_THREAD || captures) return false;
  if (deferred.context != context || deferred.stream != stream) wait_for_deferred(context);
  deferred.context = context;
  deferred.stream = stream;
  return (deferred.bytes += bytes + BYTES_OF_A_PIECE) <= MOST_DEFERRED_BYTES;
}

// Wait until every other stream is idle or overdue. Returns whether this one is idle.
static bool wait_for_all(Word context, Word stream) {
  if (deferred.context == context && deferred.stream == stream) deferred.stream = 0;
  wait_for_deferred(context);
  return wait_for(stream, EARLIER_WORK_TIMEOUT);
}

// Stop querying a stream, which is about to be destroyed or captured.
static void stop_querying(Word context, Word stream) {
  const int mode = relax_capture();
  wait_for_deferred(context);
  restore_capture(mode);
  Word* kept = ITEMS(Word, overdue);
  FOR_EACH(Word, each, overdue) {
    if (*each != stream) *kept++ = *each;
  }
  overdue.size = (char*)kept - overdue.bytes;
}

static void reset_serialiser(void) {
  pthread_mutex_init(&turn, NULL);
  discard(&overdue);
  deferred.stream = deferred.bytes = 0;
}
