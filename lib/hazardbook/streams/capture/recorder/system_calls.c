// Standing between the program and the C library's functions that read and write files and sockets.
//
// The operating system raises no signal for a watched page. It fails the call with EFAULT, or cuts
// it short. So we open a buffer's pages for the length of the call. When the call returns, the
// bytes that it really moved count as an access by the host.

// The buffers of a call, which it fills or empties in order. Its result counts items of some size.
typedef struct {
  const struct iovec* each;
  Word count, item_size;
} Buffers;

static Buffers buffers_of(const struct msghdr* message) {
  return message ? (Buffers){message->msg_iov, message->msg_iovlen, 1} : (Buffers){};
}

#define ITEMS_OF(address, size, count) \
  ((Buffers){&(struct iovec){(void*)(address), (size) * (count)}, 1, size})
#define BYTES(address, size) ITEMS_OF(address, 1, size)
#define VECTOR(address, count) ((Buffers){(const struct iovec*)(address), (uint32_t)(count), 1})
#define MESSAGE(address) buffers_of((const struct msghdr*)(address))

// Each function's name, its buffers in terms of its arguments from a to f, and whether it writes
// them. A program that is built with _FORTIFY_SOURCE calls those whose names end in _chk.
#define REDIRECTED_FUNCTIONS(X)                    \
  X(read, BYTES(b, c), true)                       \
  X(__read_chk, BYTES(b, c), true)                 \
  X(pread, BYTES(b, c), true)                      \
  X(__pread_chk, BYTES(b, c), true)                \
  X(__pread64_chk, BYTES(b, c), true)              \
  X(recv, BYTES(b, c), true)                       \
  X(__recv_chk, BYTES(b, c), true)                 \
  X(recvfrom, BYTES(b, c), true)                   \
  X(__recvfrom_chk, BYTES(b, c), true)             \
  X(getrandom, BYTES(a, b), true)                  \
  X(fread, ITEMS_OF(a, b, c), true)                \
  X(fread_unlocked, ITEMS_OF(a, b, c), true)       \
  X(__fread_chk, ITEMS_OF(a, c, d), true)          \
  X(__fread_unlocked_chk, ITEMS_OF(a, c, d), true) \
  X(readv, VECTOR(b, c), true)                     \
  X(preadv, VECTOR(b, c), true)                    \
  X(preadv2, VECTOR(b, c), true)                   \
  X(recvmsg, MESSAGE(b), true)                     \
  X(write, BYTES(b, c), false)                     \
  X(pwrite, BYTES(b, c), false)                    \
  X(send, BYTES(b, c), false)                      \
  X(sendto, BYTES(b, c), false)                    \
  X(fwrite, ITEMS_OF(a, b, c), false)              \
  X(fwrite_unlocked, ITEMS_OF(a, b, c), false)     \
  X(writev, VECTOR(b, c), false)                   \
  X(pwritev, VECTOR(b, c), false)                  \
  X(pwritev2, VECTOR(b, c), false)                 \
  X(sendmsg, MESSAGE(b), false)

static Range bytes_of(const struct iovec* buffer) {
  const Word start = (Word)buffer->iov_base;
  return (Range){start, start + MIN(buffer->iov_len, (Word)MOST_UNITS * UNIT)};
}

// Returns how many buffers there are, and gives the place of each one's loan.
static Word lend(Buffers buffers, bool is_written, short* places) {
  const Word count = buffers.each && buffers.count <= IOV_MAX ? buffers.count : 0;  // or it fails
  for (Word n = 0; n < count; ++n) {
    const Range pages = pages_around(bytes_of(&buffers.each[n]));
    const Loan loan = loan_of(pages, is_written);
    places[n] = is_empty(pages) ? NO_LOAN : add_loan(loan, n ? places[n - 1] + 1 : 0);
    if (has_a_marked_chunk(pages)) follow_loans(pages, &loan);
  }
  return count;
}

static void take_back(Buffers buffers, Word count, const short* places, int64_t result) {
  Word left = result > 0 ? result * buffers.item_size : 0;
  for (Word n = 0; n < count; ++n) {
    Range moved = bytes_of(&buffers.each[n]);
    moved.end = moved.start + MIN(left, moved.end - moved.start);
    left -= moved.end - moved.start;
    if (places[n] == NO_LOAN) continue;
    const Loan loan = remove_loan(places[n]);
    if (!has_a_marked_chunk(pages_of(loan))) continue;
    note_access(moved, loan.is_written);
    follow_loans(pages_of(loan), NULL);
  }
}

// Every one of these takes at most six arguments, each in a register of its own.
#define DEFINE(name, BUFFERS, is_written)                                     \
  static Word (*original_##name)(Word, Word, Word, Word, Word, Word);         \
  static Word our_##name(Word a, Word b, Word c, Word d, Word e, Word f) {    \
    const Buffers buffers = BUFFERS;                                          \
    short places[MIN(buffers.count, IOV_MAX) + 1];                            \
    int programs_errno = errno;                                               \
    const Word count = lend(buffers, is_written, places);                     \
    errno = programs_errno;                                                   \
    const Word result = original_##name(a, b, c, d, e, f);                    \
    programs_errno = errno;                                                   \
    take_back(buffers, count, places, result);                                \
    errno = programs_errno;                                                   \
    return result;                                                            \
  }
REDIRECTED_FUNCTIONS(DEFINE)

// ---- Calls whose buffers we do not follow, since they are rare or outlast the call ----

#define UNFOLLOWED_FUNCTIONS(X) \
  X(recvmmsg) X(sendmmsg) X(vmsplice) X(process_vm_readv) X(process_vm_writev) \
  X(aio_read) X(aio_write) X(lio_listio)

static void before_unfollowed_call(void) {
  const int programs_errno = errno;
  if (!self.is_inside) begin_unseen_io();
  errno = programs_errno;
}

#define DEFINE_UNFOLLOWED(name)                                            \
  static Word (*original_##name)(Word, Word, Word, Word, Word, Word);      \
  static Word our_##name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    before_unfollowed_call();                                              \
    return original_##name(a, b, c, d, e, f);                              \
  }
UNFOLLOWED_FUNCTIONS(DEFINE_UNFOLLOWED)

// ---- The function `ioctl`, whose argument may point to its memory, or to more pointers ----

// The driver makes these calls all the time, so most must go straight through.
static Word (*original_ioctl)(Word, Word, Word);

static bool is_on_a_watched_page(Range bytes) {
  if (!watch_count || !has_a_marked_chunk(bytes) || self.is_inside) return false;
  lock();
  const bool is_found = is_watched(page_of(bytes.start)) || is_watched(page_of(bytes.end - 1));
  unlock();
  return is_found;
}

static Word our_ioctl(Word file, Word request, Word argument, ...) {
  if (is_on_a_watched_page((Range){argument, argument + MAX(_IOC_SIZE(request), 1)}))
    before_unfollowed_call();
  const bool may_be_refused = !has_unseen_io;
  const Word result = original_ioctl(file, request, argument);
  if ((int)result != -1 || errno != EFAULT || !may_be_refused || !watch_count) return result;
  before_unfollowed_call();  // only the failure shows that a further pointer led to a watched page
  return original_ioctl(file, request, argument);
}

// ---- The function `syscall`, which makes any system call by its number ----

// These are io_uring's first and last call on every architecture. Old headers do not name them.
enum { IO_URING_SETUP = 425, IO_URING_REGISTER = 427 };

static Word (*original_syscall)(Word, Word, Word, Word, Word, Word, Word);

static Word our_syscall(Word number, Word a, Word b, Word c, Word d, Word e, Word f) {
#define SAME_AS(call, function) \
  case SYS_##call:              \
    return our_##function(a, b, c, d, e, f);
  switch ((int)number) {
    SAME_AS(read, read)         SAME_AS(write, write)
    SAME_AS(pread64, pread)     SAME_AS(pwrite64, pwrite)
    SAME_AS(readv, readv)       SAME_AS(writev, writev)
    SAME_AS(preadv, preadv)     SAME_AS(pwritev, pwritev)
    SAME_AS(recvfrom, recvfrom) SAME_AS(sendto, sendto)
    SAME_AS(recvmsg, recvmsg)   SAME_AS(sendmsg, sendmsg)
    SAME_AS(ioctl, ioctl)
    case SYS_recvmmsg: case SYS_sendmmsg: case SYS_vmsplice:
    case SYS_process_vm_readv: case SYS_process_vm_writev:
    case SYS_io_submit: case IO_URING_SETUP ... IO_URING_REGISTER:
      before_unfollowed_call();
  }
  return original_syscall(number, a, b, c, d, e, f);
}

static void redirect_system_calls(void) {
  if (redirections.size) return;
#define PLAN(name, ...) original_##name = plan_redirection(#name, our_##name);
  REDIRECTED_FUNCTIONS(PLAN)
  UNFOLLOWED_FUNCTIONS(PLAN)
  PLAN(ioctl)
  PLAN(syscall)
  redirect();
}
