// Starting a watch on a copy, and choosing which of its pages may be protected.

// The driver packs small pinned allocations side by side. We take the rest of each one's last page,
// so that watching it protects nothing else of the program's.
static Table paddings;  // by the address of that allocation

static void pad_to_a_page(const Function* function, const Word* slots) {
  enum { ALIGNMENT = 512 };
  const Word address = word_at(slots[0]), next = (address + slots[1] + ALIGNMENT - 1) & -ALIGNMENT;
  const Word size = page_of(next + page_size() - 1) - next;
  if (!size || memory_at(address).mapping_size != CHUNK_BYTES || memory_at(next).type) return;
  const unsigned flags = strcmp(function->name, "cuMemHostAlloc") ? 0 : slots[2];
  Word padding;
  if (cuMemHostAlloc(&padding, size, flags)) return;
  lock();
  *(Word*)find_or_add(&paddings, address, sizeof padding) = padding;
  unlock();
}

// Call it once the program has freed the allocation, and so has waited for the GPU as this does.
static void free_padding(Word address) {
  lock();
  const Word *known = find(&paddings, address), padding = known ? *known : 0;
  erase(&paddings, address);
  unlock();
  if (padding) cuMemFreeHost(padding);
}

static bool is_in_another_large_buffer(Word address, const Pointer* pointer) {
  const Memory memory = memory_at(address);
  return memory.type && memory.start != pointer->segment && memory.size >= page_size();
}

// A page at either end of a copy can hold other data. It is left out if that data is not pinned,
// since it could then be anything, or if it may be another of the program's buffers.
static Range own_pages(const Pointer* pointer) {
  enum { SMALLEST_BLOCK = 512 };
  const Range bytes = {pointer->start, pointer->end}, whole = pages_within(bytes);
  Range pages = pages_around(bytes);
  if (pointer->flags & POINTER_REGISTERED) return whole;
  if (pointer->start > pointer->block_start || is_in_another_large_buffer(pages.start, pointer))
    pages.start = whole.start;
  // A pool rounds a block up to a power of two, which leaves less than the copy's size unused.
  if (pointer->block_end - pointer->end >= MAX(bytes.end - bytes.start, SMALLEST_BLOCK) ||
      is_in_another_large_buffer(pages.end - 1, pointer))
    pages.end = whole.end;
  return pages;
}

static bool is_same(Range a, Range b) { return a.start == b.start && a.end == b.end; }

// ---- Reads and writes that system_calls.c cannot follow, such as asynchronous ones ----

// They fail on a protected page. So once the program uses them, we watch only a copy's own pages.
static atomic_bool has_unseen_io;
static _Atomic double next_look_at_files;

static void begin_unseen_io(void) {
  if (has_unseen_io) return;
  lock();
  for (int n = watch_count - 1; n >= 0; --n) {
    const Range before = watches[n].pages;
    if (is_same(before, watches[n].own_pages)) continue;
    note_gap(RECORD_SHARED_PAGE, watches[n].site);
    watches[n].pages = watches[n].own_pages;
    if (is_empty(watches[n].pages)) end_watch(n);
    renew_protection(before);
  }
  has_unseen_io = true;
  unlock();
}

// liburing bypasses the C library. But each of its queues is an open file, which we can look for.
static bool has_an_io_uring(void) {
  if (has_unseen_io || now() < next_look_at_files) return false;
  DIR* files = opendir("/proc/self/fd");
  bool is_found = false;
  for (const struct dirent* each; files && !is_found && (each = readdir(files));) {
    char name[32] = "";
    is_found = readlinkat(dirfd(files), each->d_name, name, sizeof name - 1) > 0 &&
               strstr(name, ":[io_uring]");
  }
  if (files) closedir(files);
  next_look_at_files = now() + 0.1;
  return is_found;
}

static void forget_unseen_io(void) {
  has_unseen_io = false;
  next_look_at_files = 0;
}

// ---- The watch itself ----

// With no lane left, two streams share one, and a wait for either can end the watches of both.
static uint32_t lane_of(Stream stream, Word site) {
  uint32_t is_taken = 0;
  for (const Watch* each = watches; each < watches + watch_count; ++each) {
    if (each->lane == UNTIL_CAPTURE_ENDS) continue;
    if (each->stream == stream.number) return each->lane;
    is_taken |= 1u << each->lane;
  }
  if (~is_taken) return __builtin_ctz(~is_taken);
  note_gap(RECORD_TOO_MANY_WATCHES, site);
  return stream.number % LANES;
}

// A GPU that shares the host's page tables, as Grace Hopper's does, could fault on a watched page.
// So would a system call, if we could not put ourselves in its way.
static bool can_watch(void) {
  enum { USES_HOST_PAGE_TABLES = 100 };
  int shares = 1;
  cuDeviceGetAttribute(&shares, USES_HOST_PAGE_TABLES, current_device());
  if (shares)
    emit((Record){RECORD_UNWATCHED, .site = site_with_no_line("copies of pinned memory")});
  if (has_failed_to_redirect)
    emit((Record){RECORD_NOT_REDIRECTED, .site = site_with_no_line("copies of pinned memory")});
  return !shares && !has_failed_to_redirect;
}

// Watch the pinned side of a copy or a memset that was just queued on the stream, or captured.
static void watch(const Pointer* pointer, Stream stream, Word site) {
  if (!can_watch()) return;
  const Range bytes = {pointer->start, pointer->end}, around = pages_around(bytes);
  Watch added = {bytes, around, own_pages(pointer), &self, pointer->segment,
                 pointer->flags & POINTER_WRITTEN, UNTIL_CAPTURE_ENDS, stream.number, .site = site};
  const bool is_registered = pointer->flags & POINTER_REGISTERED;
  const bool shares_a_page = !is_same(around, added.own_pages);
  if (shares_a_page && !is_registered && has_an_io_uring()) begin_unseen_io();
  mark_chunks(around);
  lock();
  if (shares_a_page && (is_registered || has_unseen_io)) {
    note_gap(RECORD_SHARED_PAGE, site);
    added.pages = added.own_pages;
  }
  if (is_empty(added.pages)) return unlock();
  install(SIGSEGV, on_fault);
  install(SIGTRAP, on_step);
  if (stream.number) added.lane = lane_of(stream, site);
  added.number = ++watches_numbered;
  int same = 0, oldest = 0;
  for (; same < watch_count; ++same) {
    const Watch* each = &watches[same];
    if (each->number < watches[oldest].number) oldest = same;
    const bool is_alike = each->lane == added.lane && each->gpu_writes == added.gpu_writes;
    if (is_alike && is_same(each->bytes, bytes)) break;
  }
  if (same == MOST_WATCHES) {
    note_gap(RECORD_TOO_MANY_WATCHES, watches[oldest].site);
    end_watch(oldest);
    same = watch_count;
  }
  const bool is_strictest = added.gpu_writes || !watch_count;
  watches[same] = added;
  watch_count += same == watch_count;
  for (int place = 0; place < loans_used; ++place) {
    const Loan loan = {.whole = loans[place]};
    if (is_empty(common(pages_of(loan), added.pages))) continue;
    note_if_opened(&added, loan);
    remember_edges(loan);
  }
  if (is_strictest)
    protect(added.pages, added.gpu_writes ? PROT_NONE : PROT_READ);
  else
    renew_protection(added.pages);
  if (stream.number) {
    Clock own = {};
    own.newest[added.lane] = added.number;
    advanced(stream, &own);
  }
  unlock();
}

// Call it as each call to the driver begins, and as it returns.
static void resume_watching(void) {
  if (steps) steps = 0;
  if (open_count) {
    lock();
    close_open_pages();
    unlock();
  }
}
