// What happens when the host touches a watched page: the signal handlers, and what they log.

static struct sigaction programs_handlers[NSIG];
static atomic_int steps;  // single steps since the last call to the driver

static _Thread_local struct {
  Word address;
  Changes changes;  // as they were when this thread's last fault had been handled
  bool is_stepping;
} last_fault;

// The signal is not ours, so it is raised again for the handler that the program had.
static void pass_on(int number, const siginfo_t* info) {
  sigaction(number, &programs_handlers[number], NULL);
  programs_handlers[number] = (struct sigaction){};  // in case that one passes it back to us
  if (number != SIGSEGV || info->si_code <= 0) raise(number);  // a fault comes again by itself
}

// On x86, a flag makes the processor raise SIGTRAP after one instruction. Returns whether it can.
static bool set_single_step(ucontext_t* context, bool is_on) {
#ifdef __x86_64__
  enum { TRAP_FLAG = 0x100 };
  greg_t* flags = &context->uc_mcontext.gregs[REG_EFL];
  *flags = is_on ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
  return true;
#else
  return false;
#endif
}

static void on_step(int number, siginfo_t* info, void* context) {
  if (!last_fault.is_stepping) return pass_on(number, info);
  const int programs_errno = errno;
  set_single_step(context, false);
  last_fault.is_stepping = false;
  lock();
  close_open_pages();
  unlock();
  errno = programs_errno;
}

// Let a thread at other data on a watched page, until the next call to the driver.
static void open_page(Word page, bool is_a_write) {
  remember_page(page);
  protect((Range){page, page + page_size()}, is_a_write ? PROT_READ | PROT_WRITE : PROT_READ);
}

// The page is protected again after the one instruction. That is slow, so after so many steps it
// stays open. A result is then unchecked, so its limit allows for a pass over the rest of the page.
static void close_after_one_step(Word page, ucontext_t* context) {
  enum { MOST_BESIDE_A_SOURCE = 64, MOST_BESIDE_A_RESULT = 4096 };
  if (last_fault.is_stepping) return;
  const int most = holds_a_result(page) ? MOST_BESIDE_A_RESULT : MOST_BESIDE_A_SOURCE;
  if (steps < most && !sigismember(&context->uc_sigmask, SIGTRAP)) {
    ++steps;
    if ((last_fault.is_stepping = set_single_step(context, true))) return;
  }
  note_gaps(page, true);
}

// End the watches that an access conflicts with, and return their segment, or 0 if there are none.
//
// A thread with no Python line is probably one of OpenMP's, and Python's own thread has the first
// part of the same loop. That part stays watched, so that the report can name the line.
static Word end_conflicts(Word address, bool is_a_write, bool keeps_first_part) {
  Word segment = 0;
  for (int n = watch_count - 1; n >= 0; --n) {
    Watch* each = &watches[n];
    if (!holds(each->bytes, address) || !(is_a_write || each->gpu_writes)) continue;
    segment = each->segment;
    const Range rest = {page_of(address), each->pages.end};
    if (keeps_first_part && each->pages.start < rest.start) {
      each->bytes.end = each->pages.end = rest.start;
      each->own_pages = common(each->own_pages, each->pages);
      renew_protection(rest);
    } else {
      end_watch(n);
    }
  }
  return segment;
}

// The Python line of an access by this thread, or NULL if the access is the driver's or ours.
static const PythonLine* line_of_access(void) {
  if (self.session != session_number) begin_thread();
  return is_active && !self.is_inside && !self.depth ? python_line() : NULL;
}

static void log_access(const PythonLine* python, Word address, bool is_a_write, Word segment) {
  const Word at = site_at(python, "the host", false);
  emit_with((Record){RECORD_HOST_ACCESS, .site = at, address, is_a_write}, &segment,
            sizeof segment);
}

// The first of these bytes at which an access conflicts with a watch, or else their end.
static Word first_conflict(Range bytes, bool is_a_write) {
  for (const Watch* each = watches; each < watches + watch_count; ++each) {
    const Range both = common(each->bytes, bytes);
    if (!is_empty(both) && (is_a_write || each->gpu_writes)) bytes.end = both.start;
  }
  return bytes.end;
}

// For an access that raised no signal, because a system call made it.
static void note_access(Range bytes, bool is_a_write) {
  while (watch_count && !self.is_inside) {
    lock();
    const Word address = first_conflict(bytes, is_a_write);
    const Word segment = address < bytes.end ? end_conflicts(address, is_a_write, false) : 0;
    unlock();
    if (!segment) return;
    const PythonLine* python = line_of_access();
    if (python) log_access(python, address, is_a_write, segment);
  }
}

// Not every system says whether a fault was a write. So we take it for a read, and allow reading.
// If it comes again though no page has been made unreadable, it was a write. If it comes again on a
// page that we do not watch, and no other thread can just have unprotected that, it is not ours.
static void on_fault(int number, siginfo_t* info, void* context) {
  const int programs_errno = errno;
  const Word address = (Word)info->si_addr;
  bool is_ours = info->si_code == SEGV_ACCERR;
  if (is_ours) {
    const PythonLine* python = line_of_access();
    lock();
    const bool is_again = last_fault.address == address;
    const bool is_a_write = is_again && last_fault.changes.to_unreadable == changes.to_unreadable;
    is_ours = !is_again || last_fault.changes.of_any_kind != changes.of_any_kind ||
              is_watched(page_of(address));
    const Word segment = end_conflicts(address, is_a_write, python && !python->line);
    if (is_watched(page_of(address))) {
      open_page(page_of(address), is_a_write);
      if (python) close_after_one_step(page_of(address), context);
    }
    last_fault.address = address;
    last_fault.changes = changes;
    unlock();
    if (segment && python) log_access(python, address, is_a_write, segment);
  }
  if (!is_ours) {
    if (!self.is_inside) release_all_watches();  // the program's handler would not know them
    pass_on(number, info);
  }
  errno = programs_errno;
}

// It is asked each time, since the program may have set a handler of its own, as faulthandler does.
static void install(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction ours = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, before;
  if (!sigaction(number, &ours, &before) && before.sa_sigaction != handler)
    programs_handlers[number] = before;
}
