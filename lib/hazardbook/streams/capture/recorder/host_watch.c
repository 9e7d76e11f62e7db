// Noticing when the host touches pinned memory that a queued copy uses.
//
// A "watch" protects the copy's pages with mprotect: against writes if the copy reads them, and
// against everything if it writes them. The GPU does not use the host's page tables for pinned
// memory, so the copy is not affected. A touch raises SIGSEGV, and our handler logs it with the
// Python line, ends the watch and lets the program go on.
//
// The judge decides whether a touch was a race. But a watch should also end as soon as the host has
// waited for its copy, since signals are slow, and system_calls.c does not see every system call.
// So this file follows the order of the streams too, roughly, with vector clocks of its own.
// new_watches.c starts a watch, host_faults.c has the signal handlers, and open_pages.c accounts for
// the times when a watched page has to be unprotected.

enum { MOST_WATCHES = 4096, LANES = 32 };
enum { UNTIL_CAPTURE_ENDS = LANES };  // the lane of a watch on what a captured copy will read

typedef struct {
  Range bytes, pages;
  Range own_pages;     // those of its pages that hold nothing else which the program may be using
  const void* thread;  // that queued the copy
  Word segment;
  bool gpu_writes;
  uint32_t lane, stream;  // the watches of one stream share a lane
  Word number;            // watches are numbered in order
  Word site;              // of the copy
} Watch;

// For each lane, the number of its newest watch that something is ordered after.
typedef struct {
  Word newest[LANES + 1];
} Clock;

// How often protections have been changed, and how often to one that forbids even reading.
typedef struct {
  Word of_any_kind, to_unreadable;
} Changes;

// The tables' lock guards all of these.
static Watch watches[MOST_WATCHES];
static atomic_int watch_count;
static Word watches_numbered;
static Changes changes;
static Table clocks_of_streams, clocks_of_events;
static Clock of_legacy, of_blocking_streams, of_every_stream, seen_by_pools;

static bool holds(Range range, Word address) {
  return range.start <= address && address < range.end;
}
static Range common(Range a, Range b) { return (Range){MAX(a.start, b.start), MIN(a.end, b.end)}; }
static bool is_empty(Range range) { return range.start >= range.end; }

static Range pages_within(Range bytes) {
  return (Range){page_of(bytes.start + page_size() - 1), page_of(bytes.end)};
}

// Log that the host could use a copy's memory without our seeing it. The caller holds the lock.
static void note_gap(int kind, Word site) { write_record((Record){kind, .site = site}, NULL, 0); }

// ---- Protecting pages ----

// A page that is on loan, at this place or a later one, also allows what its system call needs.
static void protect_around_loans(Range pages, int allowed, int place) {
  if (is_empty(pages)) return;
  for (; place < loans_used && !(allowed & PROT_WRITE); ++place) {
    const Loan loan = {.whole = loans[place]};
    const Range lent = common(pages, pages_of(loan));
    if (is_empty(lent)) continue;
    protect_around_loans((Range){pages.start, lent.start}, allowed, place + 1);
    protect_around_loans((Range){lent.end, pages.end}, allowed, place + 1);
    pages = lent;
    allowed = loan.is_written ? PROT_READ | PROT_WRITE : PROT_READ;
  }
  mprotect((void*)pages.start, pages.end - pages.start, allowed);
  ++changes.of_any_kind;
  changes.to_unreadable += allowed == PROT_NONE;
}

static void protect(Range pages, int allowed) { protect_around_loans(pages, allowed, 0); }

// Give those of these pages that are watched the protection that their watches ask for.
static void apply_watches(Range pages) {
  for (int gpu_writes = 0; gpu_writes < 2; ++gpu_writes) {
    for (const Watch* each = watches; each < watches + watch_count; ++each)
      if (each->gpu_writes == gpu_writes)
        protect(common(each->pages, pages), gpu_writes ? PROT_NONE : PROT_READ);
  }
}

static void renew_protection(Range pages) {
  protect(pages, PROT_READ | PROT_WRITE);
  apply_watches(pages);
}

static bool is_watched(Word page) {
  for (const Watch* each = watches; each < watches + watch_count; ++each)
    if (holds(each->pages, page)) return true;
  return false;
}

// The last watch takes its place, so go through the watches from the last.
static void end_watch(int n) {
  const Range pages = watches[n].pages;
  watches[n] = watches[--watch_count];
  renew_protection(pages);
}

static bool is_before(const Watch* watch, const Clock* clock) {
  return watch->number <= clock->newest[watch->lane];
}

static void end_watches_within(Range range, const Clock* only_before) {
  for (int n = watch_count - 1; n >= 0; --n) {
    const bool is_over = !only_before || is_before(&watches[n], only_before);
    if (is_over && !is_empty(common(watches[n].bytes, range))) end_watch(n);
  }
  // A clock that is left over is harmless, since all later watches get higher numbers.
  if (!watch_count) {
    clear(&clocks_of_streams);
    clear(&clocks_of_events);
  }
}

static const Range EVERYWHERE = {0, -1ull};

static void release_watches(Range range, const Clock* only_before) {
  if (watch_count) {
    lock();
    end_watches_within(range, only_before);
    unlock();
  }
}

static void release_all_watches(void) { release_watches(EVERYWHERE, NULL); }

static void release_captured_watches(void) {
  release_watches(EVERYWHERE, &(Clock){.newest[UNTIL_CAPTURE_ENDS] = -1ull});
}

// ---- Following the order. The caller holds the lock. ----

static void join(Clock* clock, const Clock* other) {
  for (int lane = 0; other && lane < LANES; ++lane)
    clock->newest[lane] = MAX(clock->newest[lane], other->newest[lane]);
}

static void join_everything(Clock* clock) {
  for (int lane = 0; lane < LANES; ++lane) clock->newest[lane] = watches_numbered;
}

// The stream's clock, after it has waited for `awaited` and for what it waits for unasked.
static Clock* advanced(Stream stream, const Clock* awaited) {
  Clock* clock = find_or_add(&clocks_of_streams, stream.number, sizeof *clock);
  join(clock, awaited);
  join(clock, &of_every_stream);
  if (stream.kind == STREAM_LEGACY) {
    join(clock, &of_blocking_streams);
    join(&of_legacy, clock);
  }
  if (stream.kind == STREAM_BLOCKING) {
    join(clock, &of_legacy);
    join(&of_blocking_streams, clock);
  }
  return clock;
}

// Where the order is hard to follow, we take a wait to cover too much and not too little.
static void follow_order(int kind, Stream stream, Word event) {
  Clock *of_event = find(&clocks_of_events, event), everything = {};
  join_everything(&everything);
  switch (kind) {
    case RECORD_RECORD:
    case RECORD_MARK:
      of_event = find_or_add(&clocks_of_events, event, sizeof *of_event);
      *of_event = *advanced(stream, NULL);
      break;
    case RECORD_MARK_DEVICE:
    case RECORD_MARK_GREEN:
      *(Clock*)find_or_add(&clocks_of_events, event, sizeof everything) = everything;
      break;
    case RECORD_WAIT:
      advanced(stream, of_event);
      break;
    case RECORD_WAIT_VALUE:
      advanced(stream, &everything);
      break;
    case RECORD_WAIT_DEVICE:
    case RECORD_WAIT_GREEN:
      join(&of_every_stream, of_event);
      break;
    case RECORD_POOL_QUERY:
      join(&seen_by_pools, of_event);
      break;
    case RECORD_SYNC_EVENT:
    case RECORD_PINNED_POOL_QUERY:
      if (of_event) end_watches_within(EVERYWHERE, of_event);
      break;
    case RECORD_FORGET:
      erase(&clocks_of_events, event);
      break;
    case RECORD_DESTROY_STREAM:
      erase(&clocks_of_streams, stream.number);
      break;
  }
}

// Log an entry that orders work, and follow it here.
static void order_with(Record record, Stream stream, const void* payload, size_t size) {
  record.stream = stream.number;
  lock();
  write_record(record, payload, size);
  if (watch_count) follow_order(record.kind, stream, record.first);
  unlock();
}

static void order(int kind, Stream stream, Word event) {
  order_with((Record){kind, .first = event}, stream, NULL, 0);
}

// A host function may rightly use the memory of the copies ahead of it, or wake a thread that does.
static void end_watches_ahead_of_host_function(Stream stream) {
  if (!watch_count) return;
  const bool is_a_gap = !is_called_by_xla();
  lock();
  const Clock* ahead = advanced(stream, NULL);
  for (const Watch* each = watches; is_a_gap && each < watches + watch_count; ++each)
    if (is_before(each, ahead)) note_gap(RECORD_BESIDE_HOST_FUNCTION, each->site);
  end_watches_within(EVERYWHERE, ahead);
  unlock();
}
