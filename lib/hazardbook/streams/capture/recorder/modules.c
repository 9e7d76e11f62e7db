// Keeping the code that the program loads, so that the judge can search a kernel for a wait.

enum { LARGEST_IMAGE = 1 << 24 };

typedef struct {
  const char* code;
  size_t size;
  bool is_a_copy;  // if not, it is part of a shared library, and its size is not yet known
} Image;

static void free_image(void* image) {
  if (((Image*)image)->is_a_copy) free((void*)((Image*)image)->code);
}

static Table images = {free_image};  // by module or library
static Table kernels_with_code_logged;

// The driver is given no size, so it is read from the header. It is 0 if the code is too large.
static size_t size_of_image(const char* code) {
  size_t size;
  if (starts_with(code, "\177ELF")) {
    const Elf64_Ehdr* head = (const Elf64_Ehdr*)code;
    size = MAX(head->e_phoff + head->e_phnum * head->e_phentsize,
               head->e_shoff + head->e_shnum * head->e_shentsize);
  } else if (starts_with(code,
                         "\x50\xed\x55\xba")) {  // a fatbin: its header's size, and the rest's
    size = (word_at((Word)code) >> 48) + word_at((Word)code + 8);
  } else {
    size = strlen(code);  // PTX
  }
  return size <= LARGEST_IMAGE ? size : 0;
}

static void load_module(Word module, const char* code) {
  Image image = {.is_a_copy =
                     !starts_with(code, "\xb1\x43\x62\x46")};  // nvcc's wrapper of a fatbin
  if (image.is_a_copy) {
    image.size = size_of_image(code);
    image.code = memcpy(allocated(malloc(image.size + 1)), code, image.size);
  } else {
    image.code = (const char*)word_at((Word)code + 8);
  }
  lock();
  erase(&images, module);
  *(Image*)find_or_add(&images, module, sizeof image) = image;
  unlock();
}

static void unload_module(Word module) {
  lock();
  erase(&images, module);
  clear(&loaded_kernels);
  clear(&kernels_with_code_logged);
  unlock();
}

// Whether a CUlaunchConfig lets the kernel start before the previous one ends.
static bool allows_overlap(Word configuration) {
  enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
  const struct {
    int which, padding, value, rest[15];
  }* attributes = (const void*)word_at(configuration + 40);
  for (uint32_t n = 0; n < (uint32_t)word_at(configuration + 48); ++n)
    if (attributes[n].which == PROGRAMMATIC_STREAM_SERIALIZATION && attributes[n].value)
      return true;
  return false;
}

// Log, once, the code that holds a kernel and the virtual architecture that it was built for.
static void log_code(Word handle, const Kernel* kernel) {
  enum { PTX_VERSION = 5 };
  lock();
  const bool is_logged = find(&kernels_with_code_logged, kernel->id);
  unlock();
  if (is_logged) return;
  Word module = 0;
  int version = 0;
  if (cuFuncGetModule(&module, handle) && cuKernelGetLibrary(&module, handle)) module = 0;
  if (cuFuncGetAttribute(&version, PTX_VERSION, handle) &&
      cuKernelGetAttribute(&version, PTX_VERSION, handle, current_device())) {
    version = 0;
  }
  lock();
  const Image *known = find(&images, module), image = known ? *known : (Image){.is_a_copy = true};
  const size_t size = image.is_a_copy ? image.size : size_of_image(image.code);
  write_record((Record){RECORD_CODE, .first = kernel->id, version}, image.code, size);
  find_or_add(&kernels_with_code_logged, kernel->id, 0);
  unlock();
}

// For `trace --launches`: a launch's shape, its pointers, and then the bytes of each argument.
static void log_launch(Word site, const Launch* launch, const Kernel* kernel, Vector pointers) {
  Vector payload = {};
  append(&payload, &launch->shape, sizeof(Shape));
  append(&payload, pointers.bytes, pointers.size);
  for (int n = 0; n < kernel->count && argument_of(launch, kernel, n); ++n)
    append(&payload, (const void*)argument_of(launch, kernel, n), kernel->parameters[n].size);
  const Record record = {RECORD_LAUNCH, .site = site, kernel->id, COUNT(Pointer, pointers)};
  emit_with(record, payload.bytes, payload.size);
  discard(&payload);
}

static void forget_modules(void) {
  clear(&images);
  clear(&kernels_with_code_logged);
}
