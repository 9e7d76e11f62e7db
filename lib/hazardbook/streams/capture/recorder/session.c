// The state of a session, which lasts from `start` to `stop`, and of each thread in it.

// The first fields of CUpti_CallbackData.
typedef struct {
  int is_returning;
  const char* function;
  const Word* slots;  // the call's arguments. One of 32 bits shares its slot with padding
  const int* status;
  const char* symbol;  // of a launch's kernel
  Word context;
  uint32_t context_id;  // unlike the handle, it is never used for another context
} CallbackData;

static Settings settings;
static atomic_bool is_active;
static atomic_uint session_number, threads_numbered;

static _Thread_local struct {
  unsigned session, number;
  int depth;       // of the program's calls to the driver
  bool is_inside;  // whether the thread is running the recorder's code
} self;

static void begin_thread(void) {
  self.session = session_number;
  self.number = ++threads_numbered;
  self.depth = 0;
}

// This lock guards every table and the log. Its holder must not call the driver or touch the
// program's pinned memory: a thread can meet a protected page while it holds a lock of the
// driver's, and it then needs this one.
static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&tables_lock); }
static void unlock(void) { pthread_mutex_unlock(&tables_lock); }
static void reset_lock(void) { pthread_mutex_init(&tables_lock, NULL); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static Word word_at(Word address) {
  Word word;
  memcpy(&word, (const void*)address, sizeof word);
  return word;
}

static bool starts_with(const char* text, const char* start) {
  return !strncmp(text, start, strlen(start));
}

static bool is_work(const Function* function) { return function->effect <= EFFECT_HOST_FUNCTION; }
static bool is_asynchronous(const Function* function) { return function->stream != NO_SLOT; }

// The name by which a report knows the work: the kernel's, or else the driver function's.
static const char* name_of(const Function* function, const CallbackData* data) {
  return function->effect == EFFECT_LAUNCH && data->symbol ? data->symbol : function->name;
}
