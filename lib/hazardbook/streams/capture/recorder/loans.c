// The memory that is on "loan" to the system calls which are in progress.
//
// A system call fails with EFAULT if it is given a protected page. A call can block for long, and
// meanwhile another thread can start to watch that page. So every call notes its buffers here, and
// host_watch.c leaves their pages open. Nothing here takes a lock, since signal handlers call
// `write` too.

enum { MOST_LOANS = 1 << 14, NO_LOAN = -1 };

// It fits one word, so that it is always read whole. A unit is the smallest page of any machine.
enum { UNIT = 4096, MOST_UNITS = (1 << 27) - 1 };
typedef union {
  struct {
    Word first_unit : 36, units : 27, is_written : 1;
  };
  Word whole;  // 0 if there is no loan
} Loan;

static _Atomic Word loans[MOST_LOANS];
static atomic_int loans_used;  // no place from this one on has ever been used

static Word page_size(void) { return getpagesize(); }
static Word page_of(Word address) { return address & -page_size(); }
static Range pages_around(Range bytes) {
  return (Range){page_of(bytes.start), page_of(bytes.end + page_size() - 1)};
}

static Range pages_of(Loan loan) {
  const Word start = (Word)loan.first_unit * UNIT;
  return (Range){start, start + (Word)loan.units * UNIT};
}

static Loan loan_of(Range pages, bool is_written) {
  const Word units = (pages.end - pages.start) / UNIT;
  return (Loan){{pages.start / UNIT, MIN(units, MOST_UNITS), is_written}};
}

// Returns the loan's place, which is `from` or a later one.
static int add_loan(Loan loan, int from) {
  for (int place = from; place < MOST_LOANS; ++place) {
    Word none = 0;
    if (loans[place] || !atomic_compare_exchange_strong(&loans[place], &none, loan.whole)) continue;
    int used = loans_used;
    while (used <= place && !atomic_compare_exchange_weak(&loans_used, &used, place + 1)) {
    }
    return place;
  }
  return NO_LOAN;
}

static Loan remove_loan(int place) { return (Loan){.whole = atomic_exchange(&loans[place], 0)}; }

static void forget_loans(void) {
  while (loans_used) loans[--loans_used] = 0;
}

// ---- Which calls can matter ----

// Whether a chunk of memory may ever have had a watch. Calls on other memory need no lock.
//
// A call adds its loan before it looks here, and a watch marks its chunks before it reads the
// loans. So at least one of the two sees the other.
enum { CHUNKS = 1 << 20 };
static atomic_bool is_marked[CHUNKS];

static void mark_chunks(Range pages) {
  for (Word chunk = pages.start / CHUNK_BYTES; chunk * CHUNK_BYTES < pages.end; ++chunk)
    is_marked[chunk % CHUNKS] = true;
}

static bool has_a_marked_chunk(Range pages) {
  for (Word chunk = pages.start / CHUNK_BYTES; chunk * CHUNK_BYTES < pages.end; ++chunk)
    if (is_marked[chunk % CHUNKS]) return true;
  return false;
}
