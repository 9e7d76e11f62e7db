// One run of `poison`: all shared memory is filled before each launch, and so is each new block.
//
// The first `poisoned` fills get the pattern, and the later ones get zeros. The last fill that gets
// the pattern is the one that `poison` may blame, so it is described.

static Poison* poison;

static Range blamed_block;  // until a kernel is given it, or it is freed
static _Thread_local bool is_in_cupys_pool;

// Count a fill, of a new block or else of shared memory, and return the word to fill with.
static uint32_t next_word(Range block, const char* kernel) {
  lock();
  const Word number = ++poison->fills;
  poison->launches += is_empty(block);
  if (number == poison->poisoned) {
    const PythonLine* python = python_line();
    memcpy(poison->file, python->file, sizeof poison->file);
    poison->line = python->line;
    snprintf(poison->kernel, sizeof poison->kernel, "%s", kernel);
    poison->is_fresh = !is_empty(block);
    blamed_block = block;
  }
  unlock();
  return number <= poison->poisoned ? poison->pattern : 0;
}

static void count_unfilled(void) {
  lock();
  ++poison->unfilled;
  unlock();
}

static void note_first_user(const Function* function, const CallbackData* data) {
  const Launch launch = launch_of(function, data);
  Vector pointers = {};
  read_launch(&pointers, &launch, kernel_of(&launch));
  lock();
  FOR_EACH(Pointer, each, pointers) {
    if (holds(blamed_block, each->address)) {
      snprintf(poison->kernel, sizeof poison->kernel, "%s", launch.symbol);
      blamed_block = (Range){};
    }
  }
  unlock();
  discard(&pointers);
}

// The fill goes on the launch's own stream, so that it runs just before the launch.
static void fill_shared(const Function* function, const CallbackData* data) {
  const Word stream = stream_handle(function, data);
  if (capture_id(stream)) return count_unfilled();  // a fill would stay in the program's graph
  if (function->effect == EFFECT_LAUNCH && poison->is_fresh && blamed_block.end)
    note_first_user(function, data);
  uint32_t word = next_word((Range){}, name_of(function, data)), words = poison->shared_bytes / 4;
  void* arguments[] = {&word, &words};
  if (cuLaunchKernel(poison->fill_kernel, poison->blocks, 1, 1, poison->threads, 1, 1,
                     poison->shared_bytes, stream, arguments, NULL)) {
    poison->has_failed = true;
  }
}

// A pool's blocks are filled as it hands them out. So what it gets from the driver need not be.
static bool is_for_a_pool(void) { return is_in_cupys_pool || who_asks() == BY_A_POOL; }

EXPORT void set_in_cupys_pool(int is_in) { is_in_cupys_pool = is_in; }

static void poison_call(const Function* function, const CallbackData* data) {
  const int effect = function->effect;
  if (!data->is_returning && (effect == EFFECT_LAUNCH || effect == EFFECT_LAUNCH_GRAPH))
    fill_shared(function, data);
  // What a program maps may be another process's memory, or a second view of its own.
  if (data->is_returning && !*data->status && effect == EFFECT_MAP && !is_for_a_pool())
    count_unfilled();
  if (!has_allocated(function, data) || (!is_asynchronous(function) && is_for_a_pool())) return;
  const Range range = allocated_by(function, data->slots);
  if (is_empty(range)) return;
  const bool is_captured = is_asynchronous(function) && capture_id(stream_handle(function, data));
  if (is_captured || !fill_allocation(function, data, next_word(range, ""), poison->fill_stream))
    count_unfilled();
}

// A pool has handed out a block for this stream. We wait, as its first user may be on another.
static void poison_block(Range block, Word stream) {
  static const double TIMEOUT = 1;
  if (is_empty(block) || capture_id(stream)) return count_unfilled();
  const int mode = relax_capture();
  if (fill(block, next_word(block, ""), stream))
    wait_until_idle(stream, TIMEOUT);
  else
    count_unfilled();
  restore_capture(mode);
}

static void poison_pool_block(int kind, Word address, Word size, Word stream) {
  if (kind == RECORD_POOL_ALLOCATE)
    poison_block((Range){address, address + size}, stream ?: LEGACY);
  if (kind == RECORD_POOL_FREE && address == blamed_block.start) {
    lock();
    blamed_block = (Range){};
    unlock();
  }
}

static void begin_poison(void) {
  poison = settings.state;
  blamed_block = (Range){};
}
