// Noticing a process that uses a GPU and has not joined the trace, whatever its language.
//
// As it starts, the driver loads the library that CUDA_INJECTION64_PATH names, and calls the
// function below. children.py names a copy of this library, which lies in the trace's folder.

// native.py loads the recorder from a file of this name.
static int is_the_recorder(Object* object, size_t size, void* unused) {
  return starts_with(basename(object->dlpi_name), "hazardbook-recorder-");
}

// The note is like the one that `sitecustomize` leaves.
EXPORT int InitializeInjection(void) {
  const char* copy = getenv("CUDA_INJECTION64_PATH");
  if (!copy || dl_iterate_phdr(is_the_recorder, NULL)) return true;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*suntraced-XXXXXX", (int)(basename(copy) - copy), copy);
  const int note = mkstemp(path);
  if (note < 0) return true;  // the trace is over
  dprintf(note, "%s, which used a GPU", program_invocation_short_name);
  close(note);
  return true;
}
