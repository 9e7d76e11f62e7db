// Finding the line of the user's Python that the calling thread is at, without the GIL.
//
// That is safe because only a thread itself changes its frames, and they keep their code alive.
// python_layout.py finds out where the fields lie. The functions of Python's below only read.

void* PyGILState_GetThisThreadState(void);
int PyCode_Addr2Line(Word code, int offset);
intptr_t PyUnicode_GetLength(Word text);
uint32_t* PyUnicode_AsUCS4(Word text, uint32_t* buffer, intptr_t room, int adds_a_zero);
extern char PyCode_Type;

enum { TYPE_OF_AN_OBJECT = 8, TAG_BITS = 3 };

typedef struct {
  int line;  // 0 if the thread is running no Python of the user's
  size_t length;
  uint32_t file[LONGEST_TEXT];
  bool is_compiling;  // whether the call came through torch.compile's code for graphs
} PythonLine;

static size_t read_text(Word text, uint32_t* buffer, intptr_t room) {
  const intptr_t length = PyUnicode_GetLength(text);
  buffer[0] = 0;
  if (length >= room) return 0;
  PyUnicode_AsUCS4(text, buffer, room, true);
  return length;
}

static bool ends_with(const uint32_t* text, size_t length, const char* end) {
  size_t left = strlen(end);
  while (left && length && text[length - 1] == (uint32_t)end[left - 1]) {
    --left;
    --length;
  }
  return !left;
}

// A line inside CuPy, say, tells the reader nothing. Each of those folders follows its length.
static bool is_skipped(const uint32_t* file, size_t length) {
  for (const uint32_t* folder = settings.skipped_folders; *folder; folder += 1 + *folder) {
    if (*folder <= length && !memcmp(folder + 1, file, *folder * sizeof *file)) return true;
  }
  return false;
}

// Nor does a line in a function called malloc, such as GPU4PySCF gives to CuPy.
static bool is_an_allocator(Word code) {
  uint32_t name[sizeof "malloc"];
  const size_t length = read_text(word_at(code + settings.python.name), name, sizeof "malloc");
  return ends_with(name, length, "malloc");
}

// The result is valid until this thread's next call.
static const PythonLine* python_line(void) {
  static _Thread_local PythonLine found;
  const PythonLayout at = settings.python;
  Word frame = (Word)PyGILState_GetThisThreadState();
  if (frame && at.c_frame >= 0) frame = word_at(frame + at.c_frame);
  found.is_compiling = false;
  for (frame = frame ? word_at(frame + at.current_frame) : 0; frame;
       frame = word_at(frame + at.previous)) {
    const Word code = word_at(frame + at.code) & ~(Word)TAG_BITS;
    if (!code || word_at(code + TYPE_OF_AN_OBJECT) != (Word)&PyCode_Type) continue;
    found.length = read_text(word_at(code + at.file), found.file, LONGEST_TEXT);
    found.is_compiling |= ends_with(found.file, found.length, "/_inductor/cudagraph_trees.py");
    if (is_skipped(found.file, found.length) || is_an_allocator(code)) continue;
    const Word offset = word_at(frame + at.instruction) - code - at.first_instruction;
    // The frames that the interpreter makes for itself have no line.
    if ((found.line = PyCode_Addr2Line(code, offset)) > 0) return &found;
  }
  found.line = found.length = found.file[0] = 0;
  return &found;
}
