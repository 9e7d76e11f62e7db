// The log: a ring buffer in a file that the judge's process maps too. ring.py reads it.
//
// Writing a record takes no system call, and what was written outlives a process that is killed.
// When the ring is full we wait for the judge, which needs nothing from this process.

enum { RING_BYTES = 1 << 22 };

typedef struct {
  _Atomic Word written, read;  // bytes so far
  char bytes[RING_BYTES];
} Ring;

static Ring* ring;

// It is opened by the first record, since most child processes never use a GPU.
static bool open_log(void) {
  char path[LONGEST_TEXT];
  snprintf(path, sizeof path, "%s/log-%d-XXXXXX", settings.folder, getpid());
  const int file = mkostemp(path, O_CLOEXEC);
  if (file < 0) return false;
  if (!posix_fallocate(file, 0, sizeof(Ring))) {
    void* mapped = mmap(NULL, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    ring = mapped == MAP_FAILED ? NULL : mapped;
  }
  if (!ring) fchmod(file, 0);  // this tells the judge that a log is missing
  close(file);
  return ring;
}

static void close_log(void) {
  if (ring) munmap(ring, sizeof(Ring));
  ring = NULL;
}

// The judge keeps the folder locked for as long as it reads the logs there.
static bool is_being_read(void) {
  const int folder = open(settings.folder, O_RDONLY | O_CLOEXEC);
  if (folder < 0) return errno != ENOENT;
  const bool is_locked = flock(folder, LOCK_SH | LOCK_NB);
  close(folder);
  return is_locked;
}

static bool write_to_ring(const char* bytes, size_t size) {
  while (size) {
    const Word written = ring->written, at = written % RING_BYTES;
    const Word count = MIN(size, MIN(RING_BYTES - at, RING_BYTES - (written - ring->read)));
    if (!count && (usleep(1000), !is_being_read())) return false;
    memcpy(ring->bytes + at, bytes, count);
    ring->written = written + count;
    bytes += count;
    size -= count;
  }
  return true;
}

// The caller holds the lock. With no one to read the log, the session ends.
static void write_record(Record record, const void* payload, size_t size) {
  record.size = sizeof record + size;
  record.thread = self.number;
  const bool is_open = ring || (is_active && open_log());
  if (!is_open || !write_to_ring((char*)&record, sizeof record) || !write_to_ring(payload, size))
    is_active = false;
}

static void emit_with(Record record, const void* payload, size_t size) {
  lock();
  write_record(record, payload, size);
  unlock();
}

static void emit(Record record) { emit_with(record, NULL, 0); }
