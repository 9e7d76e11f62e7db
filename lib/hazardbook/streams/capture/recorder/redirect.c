// Sending the process's calls of some of the C library's functions to functions of ours.
//
// LD_PRELOAD would do that, but a trace can begin in a process that is already running. So we
// change the library's table of symbols, for every name that is looked up from now on, and then
// each address that the dynamic linker has already filled in. The library's calls to itself are not
// affected. It is never undone, since a thread may be blocked inside one of our functions.

typedef struct {
  Word from, to;
} Redirection;

static Vector redirections;
static bool has_failed_to_redirect;

// Before glibc 2.34, libpthread has a `read` of its own, and only librt has `aio_read`.
static const char* const C_LIBRARIES[] = {"libc.so.6", "libpthread.so.0", "librt.so.1", NULL};

// Returns the library's own function, or NULL if it is too old to have one of that name.
static void* plan_redirection(const char* name, void* ours) {
  void* original = NULL;
  for (int n = 0; C_LIBRARIES[n]; ++n) {
    void* library = dlopen(C_LIBRARIES[n], RTLD_LAZY);  // the program might load it only later
    void* found = library ? dlsym(library, name) : NULL;
    if (found && found != original) PUSH(Redirection, redirections, {(Word)found, (Word)ours});
    original = original ?: found;
  }
  return original;
}

static Word redirected(Word address) {
  FOR_EACH(Redirection, each, redirections) {
    if (each->from == address) return each->to;
  }
  return 0;
}

// ---- A loaded program or library ----

typedef struct dl_phdr_info Object;

static Word dynamic_value(const Object* object, Elf64_Sxword tag) {
  for (const Elf64_Phdr* part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
       ++part) {
    if (part->p_type != PT_DYNAMIC) continue;
    for (const Elf64_Dyn* each = (void*)(object->dlpi_addr + part->p_vaddr); each->d_tag; ++each)
      if (each->d_tag == tag) return each->d_un.d_val;
  }
  return 0;
}

// The dynamic linker has added the object's address already, unless the section is read-only.
static void* dynamic_table(const Object* object, Elf64_Sxword tag) {
  const Word value = dynamic_value(object, tag);
  return (void*)(value && value < object->dlpi_addr ? object->dlpi_addr + value : value);
}

static int protection_at(const Object* object, Word address) {
  int allowed = PROT_READ;
  for (const Elf64_Phdr* part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
       ++part) {
    const Word start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
    if (part->p_type == PT_GNU_RELRO && page_of(start) <= address && address < page_of(end))
      return PROT_READ;
    if (part->p_type == PT_LOAD && start <= address && address < end)
      allowed |= (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
  }
  return allowed;
}

static void overwrite(const Object* object, Word* word, Word value) {
  const int allowed = protection_at(object, (Word)word);
  void* page = (void*)page_of((Word)word);
  if (mprotect(page, page_size(), allowed | PROT_WRITE)) {
    has_failed_to_redirect = true;
    return;
  }
  __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
  mprotect(page, page_size(), allowed);
}

// Only the hash table says how many there are: the last symbol ends the last bucket's chain.
static Word count_symbols(const Object* object) {
  const uint32_t* table = dynamic_table(object, DT_GNU_HASH);
  if (!table) return ((const uint32_t*)dynamic_table(object, DT_HASH))[1];
  const uint32_t *buckets = table + 4 + 2 * table[2], *chains = buckets + table[0];
  uint32_t last = table[1];
  for (const uint32_t* each = buckets; each < chains; ++each) last = MAX(last, *each);
  while (!(chains[last - table[1]] & 1)) ++last;
  return last + 1;
}

// Functions are matched by address, which covers their other names, such as pread64 for pread.
static int redirect_symbols(Object* object, size_t size, void* unused) {
  const char* const* library = C_LIBRARIES;
  while (*library && strcmp(*library, basename(object->dlpi_name))) ++library;
  if (!*library) return 0;
  Elf64_Sym* symbols = dynamic_table(object, DT_SYMTAB);
  for (Word n = 0, count = count_symbols(object); n < count; ++n) {
    const Word ours = redirected(object->dlpi_addr + symbols[n].st_value);
    if (ours) overwrite(object, &symbols[n].st_value, ours - object->dlpi_addr);
  }
  return 0;
}

static void redirect_relocations(const Object* object, const Elf64_Rela* table, Word bytes) {
  for (Word n = 0; table && n < bytes / sizeof *table; ++n) {
    Word* word = (Word*)(object->dlpi_addr + table[n].r_offset);
    if (!ELF64_R_SYM(table[n].r_info) || (Word)word % sizeof *word) continue;
    const Word ours = redirected(*word);
    if (ours) overwrite(object, word, ours);
  }
}

static int redirect_references(Object* object, size_t size, void* unused) {
  redirect_relocations(object, dynamic_table(object, DT_JMPREL),
                       dynamic_value(object, DT_PLTRELSZ));
  redirect_relocations(object, dynamic_table(object, DT_RELA), dynamic_value(object, DT_RELASZ));
  return 0;
}

// Carry out what has been planned. This takes the dynamic linker's locks, so a callback must not.
static void redirect(void) {
  dl_iterate_phdr(redirect_symbols, NULL);
  // This waits for any library that is being loaded, and that may have read the old symbols.
  dlopen(C_LIBRARIES[0], RTLD_LAZY | RTLD_NOLOAD);
  dl_iterate_phdr(redirect_references, NULL);
}
