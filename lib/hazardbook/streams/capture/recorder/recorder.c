// The recorder: the code that runs inside each call to the CUDA driver, as CUPTI's callback.
//
// It is C because such a callback must never wait for Python's global interpreter lock (the GIL).
// The caller may hold a lock, such as that of PyTorch's memory pool, for which another thread is
// waiting with the GIL in hand.
//
// The recorder does only what cannot be put off. It reads the call's arguments and the Python line,
// takes checksums, protects pinned pages, and writes records. Python judges those records in
// another process. native.py builds this file, and each file below may use those above it.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "interface.h"
// What all the instruments share.
#include "containers.c"
#include "session.c"
#include "driver.c"
#include "log.c"
#include "python_stack.c"
#include "c_stack.c"
#include "streams.c"
#include "pointers.c"
// trace
#include "sites.c"
#include "serialiser.c"
#include "checksums.c"
#include "loans.c"
#include "redirect.c"
#include "host_watch.c"
#include "open_pages.c"
#include "host_faults.c"
#include "new_watches.c"
#include "system_calls.c"
#include "modules.c"
#include "graphs.c"
#include "trace_work.c"
#include "trace.c"
#include "witness.c"
// stress, poison and timeline
#include "filling.c"
#include "stress.c"
#include "poison.c"
#include "timeline.c"

static atomic_int threads_inside;  // how many threads are using the session's tables

// Returns whether the calling thread may go on. If so, it must call `leave`.
static bool enter(void) {
  if (self.is_inside) return false;  // our own calls to the driver come back to the callback
  ++threads_inside;
  if (!is_active) {
    --threads_inside;
    release_all_watches();
    return false;
  }
  if (self.session != session_number) begin_thread();
  return self.is_inside = true;
}

static void leave(void) {
  self.is_inside = false;
  --threads_inside;
}

static void handle(const Function* function, const CallbackData* data) {
  if (settings.mode == MODE_STRESS)
    stress_call(function, data);
  else if (settings.mode == MODE_POISON)
    poison_call(function, data);
  else if (data->is_returning)
    trace_return(function, data);
  else
    trace_call(function, data);
}

EXPORT void callback(void* user, int domain, uint32_t id, const CallbackData* data) {
  if (!enter()) return;
  const int programs_errno = errno;
  // A return with no depth is that of a call which began before the session did.
  const bool is_outermost = data->is_returning ? self.depth && !--self.depth : !self.depth++;
  if (is_outermost) handle(&settings.functions[id], data);
  errno = programs_errno;
  leave();
}

// A memory pool has handed out a block, or taken one back. Only `poison` needs the stream.
EXPORT void pool_block(int kind, Word address, Word size, Word stream) {
  if (!enter()) return;
  if (settings.mode == MODE_POISON) poison_pool_block(kind, address, size, stream);
  if (settings.mode == MODE_DATA) trace_pool_block(kind, address, size);
  leave();
}

#include "cupy_hook.c"

// Python has met something that the trace cannot follow, in general or at the calling line.
EXPORT void note_unchecked(int kind, const char* name) {
  if (!enter()) return;
  emit((Record){kind, .site = site_with_no_line(name)});
  leave();
}

EXPORT void note_unchecked_here(int kind, const char* name) {
  if (!enter()) return;
  if (settings.mode == MODE_DATA) emit((Record){kind, .site = site(name)});
  leave();
}

static void forget_session(void) {
  forget_streams();
  forget_pointers();
  forget_sites();
  forget_modules();
  forget_graphs();
  forget_unseen_io();
  clear(&paddings);  // they stay allocated, since freeing them would wait for the GPU
  reset_serialiser();
  close_log();
  has_host_functions = false;
}

// A forked child has only the thread that forked, and writes a log of its own.
static void in_a_forked_child(void) {
  reset_lock();
  threads_inside = 0;
  ++session_number;
  forget_loans();
  release_all_watches();
  forget_checksum_kernels();
  forget_session();
  if (settings.mode == MODE_STRESS || settings.mode == MODE_POISON) is_active = false;
}

__attribute__((constructor)) static void set_up(void) {
  void* frame;
  backtrace(&frame, 1);  // its first call loads a library, which a callback had better not do
  pthread_atfork(lock, unlock, in_a_forked_child);
}

EXPORT void start(const Settings* given) {
  lock();
  forget_session();  // a signal handler may have written to the tables since `stop`
  unlock();
  settings = *given;
  ++session_number;
  threads_numbered = 0;
  if (settings.mode == MODE_STRESS) begin_stress();
  if (settings.mode == MODE_POISON) begin_poison();
  if (settings.mode == MODE_DATA) redirect_system_calls();
  load_driver();
  compile_patterns();
  is_active = true;
}

EXPORT void stop(void) {
  resume_watching();  // it notices what was changed on the pages that are open
  is_active = false;
  while (threads_inside) usleep(100);
  release_all_watches();
  lock();
  forget_session();
  unlock();
}
