// A site is the name of some work together with the Python line that asked for it. The log defines
// each site once, and other records give its id, which is a hash of it.

enum { SITES_KEPT = 1 << 14 };

static Table defined_sites;

// With `names_the_caller`, the site also has the C function that the line called.
static Word site_at(const PythonLine* python, const char* name, bool names_the_caller) {
  const size_t file_bytes = python->length * sizeof *python->file;
  const Word seed = mixed(python->line, names_the_caller);
  const Word id = hashed(hashed(seed, python->file, file_bytes), name, strlen(name)) | 1;
  lock();
  const bool is_defined = find(&defined_sites, id);
  unlock();
  if (is_defined) return id;
  Vector text = {};
  append(&text, python->file, file_bytes);
  append(&text, name, strlen(name) + 1);
  const Caller* called = names_the_caller ? entry_point() : NULL;
  if (called) {
    append(&text, called->symbol, strlen(called->symbol));
    append(&text, " in ", 4);
    append(&text, called->library, strlen(called->library));
  }
  lock();
  if (defined_sites.count >= SITES_KEPT) clear(&defined_sites);
  find_or_add(&defined_sites, id, 0);
  write_record((Record){RECORD_SITE, .site = id, python->line, file_bytes}, text.bytes, text.size);
  unlock();
  discard(&text);
  return id;
}

static Word site(const char* name) { return site_at(python_line(), name, false); }

static Word site_with_no_line(const char* name) {
  static const PythonLine NO_LINE;
  return site_at(&NO_LINE, name, false);
}

static void forget_sites(void) { clear(&defined_sites); }
