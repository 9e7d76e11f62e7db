// Watched pages that are unprotected for a while, for the sake of other data on them.
//
// The host could race with a copy at such a time, and raise no signal. A write to a copy's source
// shows afterwards in the page's contents. A read of a copy's result leaves no sign, so that copy is
// logged as unchecked. The tables' lock guards all of this.

enum { MOST_OPEN_PAGES = 64, LARGEST_PAGE = 1 << 16 };
typedef struct {
  Word address;
  Word newest_watch;            // the contents are for the watches up to this one
  char contents[LARGEST_PAGE];  // as they were when it was opened
} OpenPage;

static OpenPage open_pages[MOST_OPEN_PAGES];
static atomic_int open_count;

// Such a page may not be readable.
static bool holds_a_result(Word page) {
  for (const Watch* each = watches; each < watches + watch_count; ++each)
    if (each->gpu_writes && holds(each->pages, page)) return true;
  return false;
}

static void note_gaps(Word page, bool only_results) {
  for (const Watch* each = watches; each < watches + watch_count; ++each)
    if (holds(each->pages, page) && (each->gpu_writes || !only_results))
      note_gap(RECORD_SHARED_PAGE, each->site);
}

// We know neither the line of a write that changed a source, nor whether the host made it. So it is
// no certain race. Returns whether the page still holds a source that its contents are for.
static bool compare_sources(const OpenPage* open) {
  const Range page = {open->address, open->address + page_size()};
  if (holds_a_result(page.start)) return false;
  bool has_a_source = false;
  for (const Watch* each = watches; each < watches + watch_count; ++each) {
    const Range part = common(each->bytes, page);
    if (!holds(each->pages, page.start) || each->number > open->newest_watch) continue;
    has_a_source = true;
    if (!is_empty(part) && memcmp((void*)part.start, open->contents + (part.start - page.start),
                                  part.end - part.start)) {
      note_gap(RECORD_SHARED_PAGE, each->site);
    }
  }
  return has_a_source;
}

static bool is_lent_for_writing(Word page) {
  for (int place = 0; place < loans_used; ++place) {
    const Loan loan = {.whole = loans[place]};
    if (loan.is_written && holds(pages_of(loan), page)) return true;
  }
  return false;
}

// A page that a system call is still filling stays open, and is compared again later.
static void close_open_pages(void) {
  int kept = 0;
  for (const OpenPage* open = open_pages; open < open_pages + open_count; ++open) {
    const bool stays_open = is_lent_for_writing(open->address);
    apply_watches((Range){open->address, open->address + page_size()});
    if (compare_sources(open) && stays_open)
      memmove(&open_pages[kept++], open, offsetof(OpenPage, contents) + page_size());
  }
  open_count = kept;
}

// Call it before a page is opened.
static void remember_page(Word page) {
  if (!is_watched(page)) return;
  if (open_count == MOST_OPEN_PAGES) close_open_pages();
  if (open_count == MOST_OPEN_PAGES) return note_gaps(page, false);
  OpenPage* open = &open_pages[open_count++];
  open->address = page;
  open->newest_watch = holds_a_result(page) ? 0 : watches_numbered;
  if (open->newest_watch) memcpy(open->contents, (void*)page, page_size());
}

// ---- Pages that a system call opens ----

// A call whose buffer is beside a copy shares only its first or its last page with that copy.
static void remember_edges(Loan loan) {
  if (!loan.is_written) return;
  const Word first = pages_of(loan).start, last = pages_of(loan).end - page_size();
  remember_page(first);
  if (last != first) remember_page(last);
}

// While another thread's call has a watched page open, the thread that queued the copy can use it
// unseen. The contents suffice for a page at the edge of a large source.
static void note_if_opened(const Watch* watch, Loan loan) {
  const Range whole = pages_within(watch->bytes);
  const Range needed = watch->gpu_writes || is_empty(whole) ? watch->pages : whole;
  if (!is_empty(common(pages_of(loan), needed)) && (loan.is_written || watch->gpu_writes))
    note_gap(RECORD_SHARED_PAGE, watch->site);
}

// Call it when a loan of these pages has ended, or when this thread has `begun` one.
static void follow_loans(Range pages, const Loan* begun) {
  if (self.is_inside) return;  // the memory is then the driver's or ours, and we may hold the lock
  lock();
  if (begun) {
    for (const Watch* each = watches; each < watches + watch_count; ++each)
      if (each->thread != &self) note_if_opened(each, *begun);
    remember_edges(*begun);
  } else {
    close_open_pages();
  }
  apply_watches(pages);
  unlock();
}
