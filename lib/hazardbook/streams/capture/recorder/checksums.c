// Finding which parts of device memory a launch changed, from checksums taken before and after it.
//
// The checksum kernel runs on a stream of our own, and the host never waits for it without a
// deadline. So it cannot hold up a kernel that another kernel is waiting for. Everything here needs
// the serialiser's turn.

// One launch checks up to REGIONS regions. Each is cut into at most CELLS cells, and the first
// WORDS_READ words of each cell are read. checksums.ptx has the same numbers.
enum { REGIONS = 128, CELLS = 4096, WORDS_READ = 2048, CELLS_PER_BLOCK = 8, WORD = sizeof(Word) };
enum { SAMPLE_CHANGED = 2 };  // a cell's mark, as checksums.ptx explains

typedef struct {
  Word start, words, words_per_cell;
} Region;

// The kernel in one context. Its 8 MiB are never freed, since freeing would wait for the GPU.
typedef struct {
  Word function, stream, cells, marks;
  bool is_loaded, is_overdue;
  int count;
  Region regions[REGIONS];
} ChecksumKernel;

static Table checksum_kernels;  // by the id of the context

static Word divided_up(Word a, Word b) { return (a + b - 1) / b; }
static Word cells_of(Region region) { return divided_up(region.words, region.words_per_cell); }

// Call it as early as possible, because loading a module waits for running kernels.
static ChecksumKernel* checksum_kernel(const CallbackData* data) {
  enum { PORTABLE_AND_MAPPED = 3 };
  ChecksumKernel* kernel = find(&checksum_kernels, data->context_id);
  if (kernel && kernel->is_loaded) return kernel;
  kernel = find_or_add(&checksum_kernels, data->context_id, sizeof *kernel);
  Word module, context;
  int status;
  // A green context may be current, and may not last.
  const bool is_pushed = !cuCtxPushCurrent_v2(data->context);
  kernel->is_loaded =
      !((status = cuModuleLoadData(&module, settings.checksum_kernel)) ||
        (status = cuModuleGetFunction(&kernel->function, module, "checksum")) ||
        (status = cuStreamCreate(&kernel->stream, NON_BLOCKING)) ||
        (status = cuMemAlloc_v2(&kernel->cells, REGIONS * CELLS * 2 * WORD)) ||
        (status = cuMemHostAlloc(&kernel->marks, REGIONS * CELLS, PORTABLE_AND_MAPPED)));
  if (is_pushed) cuCtxPopCurrent_v2(&context);
  if (kernel->is_loaded) return kernel;
  emit((Record){RECORD_FAILURE, .first = status});
  is_active = false;
  return NULL;
}

// An array of unknown size ends at the launch's next pointer.
static Region region_of(const Pointer* pointer, Vector pointers) {
  Word end = pointer->end;
  if (!(pointer->flags & POINTER_BOUNDED)) {
    FOR_EACH(Pointer, other, pointers) {
      if (other->address > pointer->address) end = MIN(end, other->address);
    }
  }
  const Word words = divided_up(end, WORD) - pointer->start / WORD;
  return (Region){pointer->start / WORD * WORD, words, divided_up(words, CELLS)};
}

// The region's index, which is the count of regions if it is not among them.
static int index_of(const ChecksumKernel* kernel, Region region) {
  int n = 0;
  while (n < kernel->count && memcmp(&kernel->regions[n], &region, sizeof region)) ++n;
  return n;
}

static void choose_regions(ChecksumKernel* kernel, Vector pointers) {
  kernel->count = 0;
  FOR_EACH(Pointer, pointer, pointers) {
    if (pointer->flags & POINTER_NEEDS_CHECKSUMS && kernel->count < REGIONS) {
      const Region region = region_of(pointer, pointers);
      if (index_of(kernel, region) == kernel->count) kernel->regions[kernel->count++] = region;
    }
  }
}

// Returns whether the checksums were taken in time.
static bool take_checksums(ChecksumKernel* kernel) {
  if (!kernel->count || (kernel->is_overdue && !wait_until_idle(kernel->stream, 0))) return false;
  Word cells = 0;
  for (int n = 0; n < kernel->count; ++n) cells = MAX(cells, cells_of(kernel->regions[n]));
  void* arguments[] = {kernel->regions, &kernel->cells, &kernel->marks};
  const unsigned blocks = divided_up(cells, CELLS_PER_BLOCK), threads = CELLS_PER_BLOCK * 32;
  if (cuLaunchKernel(kernel->function, blocks, kernel->count, 1, threads, 1, 1, 0, kernel->stream,
                     arguments, NULL)) {
    return false;
  }
  return !(kernel->is_overdue = !wait_until_idle(kernel->stream, timeout_of(LAUNCH_TIMEOUT)));
}

// Note the part of a region from its first changed cell to its last.
static void note_change(Pointer* pointer, Region region, const uint8_t* marks) {
  pointer->flags |= POINTER_CHECKED | (region.words_per_cell > WORDS_READ) * POINTER_SAMPLED;
  Word first = 0, end = cells_of(region);
  while (first < end && !marks[first]) ++first;
  while (first < end && !marks[end - 1]) --end;
  if (first == end) return;
  // A cell at either end may have changed only in part.
  const Word size = region.words_per_cell * WORD, edge = size > WORD;
  bool is_dense = first + 2 * edge < end;
  for (Word n = first + edge; is_dense && n < end - edge; ++n)
    is_dense = marks[n] == SAMPLE_CHANGED;
  pointer->changed_start = region.start + (first + (edge && is_dense && first)) * size;
  pointer->changed_end = region.start + MIN((end - (edge && is_dense)) * size, region.words * WORD);
  pointer->cells_before = first;
  pointer->cells = end - first;
  pointer->flags |= is_dense * POINTER_DENSE;
}

// What changed behind each pointer between the last two checksums.
static void note_changes(const ChecksumKernel* kernel, Vector pointers) {
  FOR_EACH(Pointer, pointer, pointers) {
    if (pointer->flags & POINTER_NEEDS_CHECKSUMS) {
      const int n = index_of(kernel, region_of(pointer, pointers));
      if (n < kernel->count)
        note_change(pointer, kernel->regions[n], (const uint8_t*)kernel->marks + n * CELLS);
    }
  }
}

// Unmapping does not wait for the GPU, where a checksum that missed its deadline may yet read.
static void finish_checksums(Word context) {
  const ChecksumKernel* kernel = find(&checksum_kernels, context);
  if (kernel && kernel->is_overdue) wait_until_idle(kernel->stream, EARLIER_WORK_TIMEOUT);
}

static void forget_checksum_kernels(void) { clear(&checksum_kernels); }
